#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "api.hpp"

namespace peerlane::sim {

/// The objects behind one type of opaque handle. Values never repeat, so a stale handle is refused.
template <class Handle, class Object, CUresult Refusal = CUDA_ERROR_INVALID_HANDLE>
class Handles {
 public:
  Handle add(Object object) {
    const auto handle = reinterpret_cast<Handle>(++last_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  /// Makes an erased handle valid again.
  void restore(Handle handle, Object object) { objects_.emplace(handle, std::move(object)); }

  Object& operator[](Handle handle) {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), Refusal);
    return found->second;
  }

  void erase(Handle handle) { require(objects_.erase(handle) == 1, Refusal); }

  template <class Predicate>
  void erase_if(Predicate matches) {
    std::erase_if(objects_, [&](const auto& entry) { return matches(entry.second); });
  }

  [[nodiscard]] std::size_t size() const { return objects_.size(); }

 private:
  std::map<Handle, Object> objects_;
  unsigned long long last_ = 0x1000;  // Clear of the default streams' special values.
};

}  // namespace peerlane::sim
