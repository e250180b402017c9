#pragma once

// How two ends find each other. NCCL takes a handle from the listener to the sender, and then polls both.

#include "abi.hpp"
#include "receiver.hpp"
#include "sender.hpp"

namespace peerlane::nccl {

class Listener {
 public:
  /// Fills the handle.
  Listener(std::shared_ptr<Network> network, void* handle);

  /// Null until a sender has come.
  std::unique_ptr<Receiver> accept();

 private:
  const std::shared_ptr<Network> network_;
  Switchboard::Mailbox mailbox_{network_->switchboard()};
};

/// Null until the handle's process has been reached.
std::unique_ptr<Sender> connect(std::shared_ptr<Network> network, const void* handle);

}  // namespace peerlane::nccl
