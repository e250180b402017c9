#pragma once

#include "network/fixture.hpp"
#include "sim/verbs/hooks.hpp"

namespace peerlane::test {

namespace nics = sim::verbs;

/// Tests on the simulated verbs, whose devices are sim0 and sim1. Their suites' names have `Rdma` in them.
class RdmaTest : public testing::Test {
 protected:
  void SetUp() override {
    // The first look at the devices loads the library.
    const Context loader({.listen = "lo", .lanes = {{Lane::rdma}}});
    if (!nics::present()) GTEST_SKIP() << "this needs the simulated verbs";
    for (const char* device : {"sim0", "sim1"}) nics::take_counters(device);
  }

  void TearDown() override {
    if (!nics::present()) return;
    nics::set_memlock(nics::unlimited);
    for (const char* device : {"sim0", "sim1"}) {
      nics::mend(device);
      nics::release(device);
    }
  }
};

/// On one machine. A queue pair fails within a second.
inline Options by_rdma(std::vector<std::string> devices = {"sim0"}, std::vector<Lane> lanes = {Lane::rdma}) {
  return {.lanes = std::move(lanes), .peer_timeout = 4s, .threads = 2, .nics = std::move(devices)};
}

}  // namespace peerlane::test
