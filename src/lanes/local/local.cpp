// Two contexts of one process: far memory is mapped already.

#include <atomic>

#include "lanes/transport.hpp"

namespace peerlane::lanes {
namespace {

class InPlace final : public memory::Block {
 public:
  explicit InPlace(memory::Address address) : address_(address) {}
  memory::Address address() const override { return address_; }

 private:
  memory::Address address_;
};

class Local final : public Transport {
 public:
  wire::Offer offer(memory::Address address, std::uint64_t size, Device) const override {
    return {Lane::local, ++offers_made_, address, size};
  }

  std::shared_ptr<memory::Block> map(const wire::Offer& offer, int) const override {
    return std::make_shared<InPlace>(offer.address);
  }

 private:
  mutable std::atomic<std::uint64_t> offers_made_ = 0;
};

}  // namespace

const Transport& local_transport() { return os::per_process<Local>(); }

}  // namespace peerlane::lanes
