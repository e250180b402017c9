#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace peerlane::sync {

/// Remembers things for as long as they live. Any thread may use it.
template <class T>
class WeakList {
 public:
  void add(std::weak_ptr<T> item) {
    const std::lock_guard lock(mutex_);
    if (items_.size() >= prune_at_) {
      std::erase_if(items_, [](const auto& earlier) { return earlier.expired(); });
      prune_at_ = 2 * items_.size() + 16;
    }
    items_.push_back(std::move(item));
  }

  std::vector<std::shared_ptr<T>> living() const {
    std::vector<std::shared_ptr<T>> found;
    const std::lock_guard lock(mutex_);
    for (const auto& item : items_) {
      if (auto alive = item.lock()) found.push_back(std::move(alive));
    }
    return found;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<T>> items_;
  std::size_t prune_at_ = 0;
};

}  // namespace peerlane::sync
