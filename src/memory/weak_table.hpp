#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace peerlane::memory {

/// Lets all who want the same thing share one, and keeps none alive itself.
template <class Key, class Value>
class WeakTable {
 public:
  /// `make` runs under the table's lock.
  template <class Make>
  std::shared_ptr<Value> find_or(const Key& key, Make&& make) {
    const std::lock_guard lock(mutex_);
    if (values_.size() >= sweep_at_) {
      std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * values_.size() + first_sweep;
    }
    std::weak_ptr<Value>& known = values_[key];
    std::shared_ptr<Value> value = known.lock();
    if (!value) known = value = make();
    return value;
  }

 private:
  static constexpr std::size_t first_sweep = 64;

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<Value>> values_;
  std::size_t sweep_at_ = first_sweep;
};

}  // namespace peerlane::memory
