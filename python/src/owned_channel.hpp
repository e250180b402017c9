#pragma once

#include <memory>
#include <utility>

#include "interpreter.hpp"
#include "peerlane/channel.hpp"

namespace peerlane::python {

/// A channel as Python holds it. Destroying one closes it, which may block, and so happens without the GIL.
class OwnedChannel {
 public:
  explicit OwnedChannel(Channel channel) : channel_(std::make_unique<Channel>(std::move(channel))) {}
  OwnedChannel(OwnedChannel&&) noexcept = default;
  OwnedChannel& operator=(OwnedChannel&&) = delete;
  ~OwnedChannel() {
    if (channel_) without_gil([this] { channel_.reset(); });
  }

  Channel* operator->() const { return channel_.get(); }

 private:
  std::unique_ptr<Channel> channel_;
};

}  // namespace peerlane::python
