#pragma once

#include <cstdint>
#include <exception>
#include <memory>

#include "peerlane/channel_handle.hpp"
#include "peerlane/export.hpp"
#include "peerlane/lane.hpp"
#include "peerlane/options.hpp"

namespace peerlane {

class Peer;

namespace detail {
class ChannelEnd;
}

struct ChannelOptions {
  /// Ends of one tag pair up in the order they were made. It is apart from the tags of messages, and is
  /// from 0 to 2^60.
  std::int64_t tag = 0;
  /// Has a host thread make this end's copies, without SMs, even where the far memory could be mapped.
  bool proxy = false;
};

/// One end of a link over which kernels put, get, signal and wait, with `peerlane/device.cuh`.
class PEERLANE_API Channel {
 public:
  Channel(Channel&&) noexcept;
  Channel& operator=(Channel&&) noexcept;
  /// Closes. Kernels that were given its handle must have ended.
  ~Channel();

  /// For kernels on the GPU of this end's memory. Blocks until the far end has been made, or throws
  /// `Timeout`. It is valid for as long as this object lives.
  DeviceChannel device_handle(TimeLimit timeout = {}) const;

  /// How this end's puts travel. Blocks like `device_handle`.
  Route route(TimeLimit timeout = {}) const;

  /// The first reason why a kernel's call failed, or what broke the channel. Null while there is none: being
  /// closed is no error until a call fails for it.
  std::exception_ptr error() const;

  /// Finishes what kernels have asked for, lets go of the far memory, and makes the calls of both ends give
  /// up. It does not wait for the far end. Throws `StillInUse` if a kernel or a copy is still at work after
  /// `timeout` (default: the context's `peer_timeout`), and can then be repeated.
  void close(TimeLimit timeout = {});

 private:
  friend Peer;
  explicit Channel(std::shared_ptr<detail::ChannelEnd> end);
  detail::ChannelEnd& end() const;

  std::shared_ptr<detail::ChannelEnd> end_;
};

}  // namespace peerlane
