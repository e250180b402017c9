#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace peerlane::messaging {

/// Finds things by their envelope's serial, for as long as they live. Adding in order allocates nothing.
template <class T>
class BySerial {
 public:
  void add(std::uint64_t serial, std::weak_ptr<T> item) {
    if (entries_.size() >= prune_at_) {
      std::erase_if(entries_, [](const Entry& earlier) { return earlier.item.expired(); });
      prune_at_ = 2 * entries_.size() + 16;
    }
    const bool is_latest = entries_.empty() || entries_.back().serial < serial;
    entries_.insert(is_latest ? entries_.end() : place_of(serial), {serial, std::move(item)});
  }

  /// Null the second time.
  std::shared_ptr<T> take(std::uint64_t serial) {
    const auto found = place_of(serial);
    if (found == entries_.end() || found->serial != serial) return nullptr;
    return std::exchange(found->item, {}).lock();
  }

 private:
  struct Entry {
    std::uint64_t serial;
    std::weak_ptr<T> item;
  };

  auto place_of(std::uint64_t serial) {
    return std::ranges::lower_bound(entries_, serial, {}, &Entry::serial);
  }

  std::vector<Entry> entries_;
  std::size_t prune_at_ = 0;
};

}  // namespace peerlane::messaging
