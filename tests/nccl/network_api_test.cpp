// What peerlane/network.hpp adds for the plugin.

#include <gmock/gmock.h>

#include <filesystem>

#include "peerlane/network.hpp"
#include "support/expect.hpp"
#include "wire/ticket.hpp"

namespace peerlane::test {
namespace {

std::vector<std::string> hosts_after_packing(const std::vector<std::string>& hosts, std::size_t room) {
  wire::Ticket ticket{.context = wire::random_bits(), .secret = wire::random_bits(), .network_namespace = 7};
  for (const std::string& host : hosts) ticket.endpoints.push_back({host, 7000});
  std::vector<std::byte> packed(room);
  pack_address(wire::to_text(ticket), packed);
  const wire::Ticket back = wire::parse_address(unpack_address(packed));
  EXPECT_TRUE(back.context == ticket.context && back.secret == ticket.secret && back.network_namespace == 7);
  std::vector<std::string> kept;
  for (const os::Endpoint& endpoint : back.endpoints) {
    EXPECT_EQ(endpoint.port, 7000);
    kept.push_back(endpoint.host);
  }
  return kept;
}

TEST(PackedAddress, KeepsEveryFormOfHostThatFits) {
  const std::vector<std::string> hosts{"2001:db8::5", "gateway.example", "fe80::1%eth0", "192.0.2.200"};
  EXPECT_EQ(hosts_after_packing(hosts, 128), hosts);
  EXPECT_THAT(hosts_after_packing(hosts, 56), testing::ElementsAre("2001:db8::5"));
  EXPECT_THAT(hosts_after_packing(hosts, 44), testing::ElementsAre("192.0.2.200"));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { hosts_after_packing(hosts, 43); }, {"fits into 43 bytes"}));
}

TEST(PackedAddress, ReachesItsContextUnlessItIsCutShort) {
  Context listening;
  std::array<std::byte, 44> packed{};
  EXPECT_TRUE(throws<std::invalid_argument>([&] { unpack_address(packed); }));
  pack_address(listening.address(), packed);
  for (std::size_t size = 0; size < packed.size(); ++size)
    EXPECT_TRUE(throws<std::invalid_argument>([&] { unpack_address(std::span(packed).first(size)); }));
  Context dialling;
  EXPECT_TRUE(dialling.connect(unpack_address(packed)).connected());
}

TEST(NetworkPorts, HaveThePciPathThatSysfsGives) {
  const std::vector<NetworkPort> ports = network_ports({.lanes = {{Lane::tcp}}});
  EXPECT_EQ(std::ranges::count(ports, "lo", &NetworkPort::name), 1);
  for (const NetworkPort& port : ports) {
    std::error_code ignored;
    const std::string device = std::filesystem::canonical("/sys/class/net/" + port.name + "/device", ignored);
    // A virtio interface lies one folder below its PCI device.
    EXPECT_TRUE(device.find("/pci") == std::string::npos ||
                (!port.pci_path.empty() && device.starts_with(port.pci_path)))
        << port.name << ": " << port.pci_path;
  }
}

}  // namespace
}  // namespace peerlane::test
