#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "route/route.hpp"
#include "route/thresholds.hpp"

namespace peerlane::memory {

/// A pipeline's buffer, lent from a pool of bounded size. The memory is never freed.
class Staging {
 public:
  /// Each use has a pool of its own. Otherwise senders could hold all the staging of two processes,
  /// each waiting for a receiver in the other.
  enum class Use { sending, receiving, caller_stream };

  struct Wish {
    Use use = Use::sending;
    /// The GPU that it is on, or through which it is pinned.
    int gpu = 0;
    route::Residence residence = route::Residence::pinned;
    /// Whose pace decides how long it is kept. A pool's last buffers go only to peers that have none.
    const void* peer = nullptr;
  };

  static constexpr std::size_t size = 2 * route::thresholds::pinned_slice;

  /// Waits for a free one. Gives nothing if `give_up` says so first.
  static std::optional<Staging> borrow(const Wish& wish, const std::function<bool()>& give_up);

  Staging(Staging&& other) noexcept;
  Staging& operator=(Staging&&) = delete;
  ~Staging();

  std::span<std::byte> bytes() const { return {memory_, size}; }

 private:
  struct Pool;
  Staging(Pool& pool, std::byte* memory, const void* peer) : pool_(&pool), memory_(memory), peer_(peer) {}

  Pool* pool_;
  std::byte* memory_;
  const void* peer_;
};

}  // namespace peerlane::memory
