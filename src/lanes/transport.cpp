#include "lanes/transport.hpp"

#include "peerlane/error.hpp"

namespace peerlane::lanes {

wire::Offer Transport::offer(memory::Address, std::uint64_t, Device) const {
  throw Unsupported("this lane cannot offer memory");
}

std::shared_ptr<memory::Block> Transport::map(const wire::Offer&, int) const {
  throw Unsupported("this lane cannot map memory");
}

void Transport::read(const os::Process&, std::span<const iovec>, std::span<const iovec>) const {
  throw Unsupported("this lane cannot read far memory");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): lanes that carry keep the socket
std::unique_ptr<Channel> Transport::carry(os::SharedSocket, const End&) const {
  throw Unsupported("this lane has no channels");
}

const Transport& transport(Lane lane) {
  switch (lane) {
    case Lane::local:
      return local_transport();
    case Lane::cuda_ipc:
      return cuda_ipc_transport();
    case Lane::shm:
      return shm_transport();
    case Lane::rdma:
      return rdma_transport();
    case Lane::tcp:
      return tcp_transport();
  }
  throw Unsupported("this version of peerlane has no such lane");
}

}  // namespace peerlane::lanes
