#pragma once

#include <atomic>
#include <mutex>

namespace peerlane::sync {

/// A value that the first to ask for it makes. Later calls cost one load.
template <class T>
class Once {
 public:
  template <class Make>
  const T& get(Make&& make) {
    if (is_made_.load(std::memory_order_acquire)) return value_;
    const std::lock_guard lock(mutex_);
    if (!is_made_) value_ = make();
    is_made_ = true;
    return value_;
  }

  /// Null until then.
  const T* if_made() const { return is_made_.load(std::memory_order_acquire) ? &value_ : nullptr; }

 private:
  std::atomic<bool> is_made_ = false;
  T value_{};
  std::mutex mutex_;
};

}  // namespace peerlane::sync
