#pragma once

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace peerlane::os {

/// Marks a scope that is ordered after earlier such scopes by way of a peer, or of memory that is mapped
/// twice. ThreadSanitizer sees neither. In other builds it does nothing.
struct [[maybe_unused]] OrderedByPeer {
#if defined(__SANITIZE_THREAD__)
  OrderedByPeer() { __tsan_acquire(&all_such_scopes); }
  OrderedByPeer(const OrderedByPeer&) = delete;
  OrderedByPeer& operator=(const OrderedByPeer&) = delete;
  ~OrderedByPeer() { __tsan_release(&all_such_scopes); }

  static inline char all_such_scopes = 0;
#endif
};

}  // namespace peerlane::os
