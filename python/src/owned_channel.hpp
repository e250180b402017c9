#pragma once

#include <memory>
#include <utility>

#include "interpreter.hpp"
#include "peerlane/channel.hpp"

namespace peerlane::python {

/// A channel as Python holds it. Destroying one closes it, which may block, and so happens without the GIL.
class OwnedChannel {
 public:
  OwnedChannel(Channel channel, Seconds patience)
      : channel_(std::make_unique<Channel>(std::move(channel))), patience_(patience) {}
  OwnedChannel(OwnedChannel&&) noexcept = default;
  OwnedChannel& operator=(OwnedChannel&&) = delete;
  ~OwnedChannel() {
    if (channel_) without_gil([this] { channel_.reset(); });
  }

  Channel* operator->() const { return channel_.get(); }

  /// The default timeout of `close`.
  Seconds patience() const { return patience_; }

 private:
  std::unique_ptr<Channel> channel_;
  Seconds patience_;
};

}  // namespace peerlane::python
