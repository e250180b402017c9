#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "memory/block.hpp"
#include "os/waiting.hpp"

namespace peerlane::copier {

/// The buffers of one GPU through which it relays. It keeps them for the life of the process, so a copy that
/// has been routed through it never finds it full.
class RelayBuffers {
 public:
  static RelayBuffers& of(int gpu);

  /// Makes sure that there is one. Throws `Error` if there is no room.
  void reserve();

  /// Only after `reserve`. Waits if all are in use and no more can be made. Null if stopped.
  std::shared_ptr<memory::Block> borrow(const std::function<bool()>& stop);

 private:
  std::shared_ptr<memory::Block> take_idle();
  void put_idle(std::shared_ptr<memory::Block> block);
  /// Only under `growth_`.
  void grow();

  int gpu_ = 0;
  std::mutex mutex_;
  std::vector<std::shared_ptr<memory::Block>> idle_;

  /// Allocating can block, and must not keep the others from their turns.
  std::mutex growth_;
  std::uint64_t bytes_ = 0;
  std::string refusal_;
  os::Deadline next_attempt_{};
};

}  // namespace peerlane::copier
