#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include "route/thresholds.hpp"

namespace peerlane::memory {

/// Two pinned slices side by side, lent from a pool of bounded size.
class PinnedStaging {
 public:
  /// Each use has a pool of its own. Otherwise senders could hold all the staging of two processes,
  /// each waiting for a receiver in the other.
  enum class Use { from_gpu, to_gpu, caller_stream };
  static constexpr std::size_t size = 2 * route::thresholds::pinned_slice;

  /// Waits for a free one. Gives nothing if `give_up` says so first.
  static std::optional<PinnedStaging> borrow(Use use, int gpu, const std::function<bool()>& give_up);

  PinnedStaging(PinnedStaging&& other) noexcept;
  PinnedStaging& operator=(PinnedStaging&&) = delete;
  ~PinnedStaging();

  std::span<std::byte> bytes() const;

 private:
  struct Pool;
  PinnedStaging(Pool& pool, std::byte* memory) : pool_(&pool), memory_(memory) {}

  Pool* pool_;
  std::byte* memory_;
};

}  // namespace peerlane::memory
