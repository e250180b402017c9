#include "meeting.hpp"

#include <cstring>

#include "peerlane/error.hpp"

namespace peerlane::nccl {
namespace {

struct Handle {
  /// "pln", and the version.
  std::uint32_t mark = 0x706c6e00 + protocol_version;
  std::array<std::byte, 116> address{};
  Id listener = 0;
};
static_assert(sizeof(Handle) == abi::handle_bytes);

}  // namespace

Listener::Listener(std::shared_ptr<Network> network, void* handle) : network_(std::move(network)) {
  Handle ours{.listener = mailbox_.id()};
  pack_address(network_->context().address(), ours.address);
  std::memcpy(handle, &ours, sizeof ours);
}

std::unique_ptr<Receiver> Listener::accept() {
  while (const std::optional<Mail> mail = mailbox_.next()) {
    // A sender that gives up before it is accepted says so here. It then turns its receiver away.
    if (mail->note.kind == Note::Kind::hello) return std::make_unique<Receiver>(network_, *mail);
  }
  return nullptr;
}

std::unique_ptr<Sender> connect(std::shared_ptr<Network> network, const void* handle) {
  Handle theirs;
  std::memcpy(static_cast<void*>(&theirs), handle, sizeof theirs);
  if (theirs.mark != Handle().mark) {
    throw std::invalid_argument(
        "the other rank does not use this plugin, or uses another version of it; give every rank the "
        "variables that `peerlane nccl-env` prints");
  }
  try {
    // NCCL has its own ways within a machine, and mapping GPU memory could wait for its kernels.
    const Peer peer = network->context().connect(
        unpack_address(theirs.address), {.lanes = {{Lane::rdma, Lane::tcp}}, .timeout = Seconds::zero()});
    return std::make_unique<Sender>(std::move(network), peer, theirs.listener);
  } catch (const Timeout&) {
    return nullptr;
  }
}

}  // namespace peerlane::nccl
