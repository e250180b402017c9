#pragma once

#include <functional>
#include <memory>

#include "lanes/channel.hpp"
#include "memory/block.hpp"
#include "os/process.hpp"
#include "verbs/device.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::lanes {

/// What a lane can do. A lane only moves bytes and knows nothing of shapes. It overrides up to three
/// abilities; the others throw `Unsupported`.
class Transport {
 public:
  /// One end of a channel that is being made.
  struct End {
    bool asks = false;
    /// The NICs that the asking end has chosen.
    const route::Rail* rail = nullptr;
    verbs::Wishes nics{};
    /// The shorter of the two peer timeouts.
    os::Duration patience{};
    /// Asked now and then while it waits for the other end.
    std::function<bool()> give_up{};
  };

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Map, the owner's half: offers the allocations that hold a range. Throws `Unsupported` if such memory is
  /// never mapped, and otherwise `Error` with the cause.
  virtual wire::Offer offer(memory::Address address, std::uint64_t size, Device device) const;
  /// Map, the peer's half. `gpu` is this process's number for the GPU that will touch it, if it is GPU
  /// memory.
  virtual std::shared_ptr<memory::Block> map(const wire::Offer& offer, int gpu) const;

  /// Access: reads far runs into near ones of the same total length, without the owner's help.
  virtual void read(const os::Process& owner, std::span<const iovec> near, std::span<const iovec> far) const;

  /// Carry: makes a channel out of an authenticated socket.
  virtual std::unique_ptr<Channel> carry(os::SharedSocket socket, const End& end) const;
};

const Transport& transport(Lane lane);

// Each in the folder of its name.
const Transport& local_transport();
const Transport& cuda_ipc_transport();
const Transport& shm_transport();
const Transport& rdma_transport();
const Transport& tcp_transport();

}  // namespace peerlane::lanes
