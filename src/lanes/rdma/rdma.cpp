// InfiniBand and RoCE, through reliable queue pairs.

#include "lanes/rdma/channel.hpp"

namespace peerlane::lanes {
namespace {

class Rdma final : public Transport {
 public:
  std::unique_ptr<Channel> carry(os::SharedSocket socket, const End& end) const override {
    return std::make_unique<rdma::QueuePairChannel>(socket, end);
  }
};

}  // namespace

const Transport& rdma_transport() { return os::per_process<Rdma>(); }

}  // namespace peerlane::lanes
