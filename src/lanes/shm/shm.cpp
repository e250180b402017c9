// Another process on this machine: map its memfd, read it by `process_vm_readv`, or share rings with it.

#include <cerrno>

#include "lanes/shm/ring.hpp"
#include "lanes/transport.hpp"
#include "memory/host_block.hpp"
#include "peerlane/error.hpp"

namespace peerlane::lanes {
namespace {

class Shm final : public Transport {
 public:
  wire::Offer offer(memory::Address address, std::uint64_t size, Device) const override {
    const auto allocation = memory::find_allocation(address, size);
    if (!allocation) throw Unsupported("only host memory from allocate() can be mapped");
    return {Lane::shm, allocation->id, allocation->block->address(), allocation->size, {}, allocation->fd};
  }

  std::shared_ptr<memory::Block> map(const wire::Offer& offer, int) const override {
    return memory::map_on_host(offer.attached, offer.size);
  }

  void read(const os::Process& owner, std::span<const iovec> near,
            std::span<const iovec> far) const override {
    ssize_t wanted = 0;
    for (const iovec& run : near) wanted += static_cast<ssize_t>(run.iov_len);
    const ssize_t count =
        ::process_vm_readv(owner.pid(), near.data(), near.size(), far.data(), far.size(), 0);
    const int error = count < 0 ? errno : EFAULT;
    // Afterwards, because only a process that still lives cannot have passed its PID on.
    if ((count < 0 && error == ESRCH) || owner.has_exited()) throw PeerLost("the peer's process has exited");
    if (count != wanted) throw Error("reading the peer's memory failed: " + os::describe_errno(error));
  }

  std::unique_ptr<Channel> carry(os::SharedSocket socket, const End& end) const override {
    return end.asks ? create_rings(std::move(socket)) : join_rings(std::move(socket));
  }
};

}  // namespace

const Transport& shm_transport() { return os::per_process<Shm>(); }

}  // namespace peerlane::lanes
