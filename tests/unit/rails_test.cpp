#include "route/rails.hpp"

#include <gtest/gtest.h>

#include "route/thresholds.hpp"
#include "verbs/gids.hpp"

namespace peerlane::route {
namespace {

using namespace std::chrono_literals;
using enum RailHealth;
using thresholds::mib;
using Names = std::vector<std::string>;

os::IpAddress ip(const char* text) { return os::IpAddress::parse(text).value(); }

/// Two PCIe switches on each of two sockets.
os::Place behind_switch(int number, const char* device) {
  return {number / 2,
          "pci0000:" + std::to_string(number / 2) + "/port" + std::to_string(number) + "/up/" + device};
}

std::vector<Nic> four_ports(const char* address) {
  std::vector<Nic> ports;
  ports.reserve(4);
  for (int i = 0; i < 4; ++i)
    ports.push_back({"mlx" + std::to_string(i), behind_switch(i, "a/nic"), 400'000, {ip(address)}});
  return ports;
}

/// Such as "mlx0>mlx1", with a question mark if it is on trial.
Names chosen(const std::vector<Rail>& rails, const os::Place& near, const os::Place& far,
             const std::map<std::string, RailHealth>& known = {}) {
  const auto name = [](const Rail& rail) { return rail.near.name + ">" + rail.far.name; };
  std::vector<const Rail*> pointers;
  std::vector<RailHealth> health;
  for (const Rail& rail : rails) {
    pointers.push_back(&rail);
    health.push_back(known.contains(name(rail)) ? known.at(name(rail)) : untried);
  }
  Names names;
  for (const RailDuty& duty : choose_rails(pointers, rank_rails(pointers, near, far), health))
    names.push_back(name(rails[duty.rail]) + (duty.is_on_trial ? "?" : ""));
  return names;
}

class Cluster : public testing::Test {
 protected:
  Cluster() { rails.push_back({Lane::tcp, {"eth0"}, {"eth0"}}); }

  std::vector<Rail> rails = pair_ports(four_ports("10.0.0.1"), four_ports("10.0.0.2"));
  os::Place gpu0 = behind_switch(0, "b/gpu");
  os::Place gpu3 = behind_switch(3, "b/gpu");
};

TEST_F(Cluster, AGpuUsesTheNicOnItsSwitch) { EXPECT_EQ(chosen(rails, gpu0, gpu3), Names{"mlx0>mlx3"}); }

TEST_F(Cluster, HostMemoryUsesTheNicsOfItsNode) {
  EXPECT_EQ(chosen(rails, {1}, {1}), (Names{"mlx2>mlx2", "mlx3>mlx3"}));
  EXPECT_EQ(chosen(rails, {}, {}), (Names{"mlx0>mlx0", "mlx1>mlx1", "mlx2>mlx2", "mlx3>mlx3"}));
}

TEST_F(Cluster, TcpCarriesUntilAnotherPairHasBeenSeenToWork) {
  const Names trying = chosen(rails, gpu0, gpu3, {{"mlx0>mlx3", resting}});
  EXPECT_EQ(trying.front(), "mlx0>mlx2?");
  EXPECT_EQ(trying.back(), "eth0>eth0");
  EXPECT_EQ(chosen(rails, gpu0, gpu3, {{"mlx0>mlx3", due}, {"mlx1>mlx3", working}}),
            (Names{"mlx0>mlx3?", "mlx1>mlx3"}));
}

TEST(Rails, AMuchSlowerOneIsOnlyASpareHoweverNear) {
  const std::vector<Rail> rails{{Lane::tcp, {"admin", {0}, 1000}, {"admin", {0}, 1000}},
                                {Lane::tcp, {"a", {1}, 100'000}, {"a", {1}, 100'000}},
                                {Lane::tcp, {"b", {1}, 100'000}, {"b", {1}, 25'000}}};
  EXPECT_EQ(chosen(rails, {0}, {0}), (Names{"a>a", "b>b"}));
  EXPECT_EQ(chosen(rails, {0}, {0}, {{"a>a", resting}, {"b>b", resting}, {"admin>admin", working}}),
            Names{"admin>admin"});
}

TEST(Rails, PortsArePairedByLinkLayerFamilyAndSubnet) {
  const std::vector<Nic> near{
      {"a", {}, 0, {ip("10.1.0.1")}}, {"b", {}, 0, {ip("10.2.0.1")}}, {"ib", {}, 0, {ip("fe80::1")}, true}};
  const std::vector<Nic> far{
      {"x", {}, 0, {ip("10.2.0.2")}}, {"y", {}, 0, {ip("10.1.0.2")}}, {"z", {}, 0, {ip("fd00::2")}}};
  EXPECT_EQ(chosen(pair_ports(near, far), {}, {}), (Names{"a>y", "b>x"}));

  const Nic twofold{"t", {}, 0, {ip("192.168.0.1"), ip("fd00::1")}};
  EXPECT_EQ(match_addresses(twofold, {"u", {}, 0, {ip("10.0.0.2"), ip("fd00::2")}}).value().near,
            ip("fd00::1"));
}

TEST(Chunks, FollowALinksSpeedAndOutlastItsRoundTrip) {
  constexpr std::uint64_t gib = 1024 * mib;
  EXPECT_EQ(chunk_for({}, gib, 4), 32 * mib);
  EXPECT_EQ(chunk_for({.has_rivals = true}, gib, 4), thresholds::first_chunk);
  EXPECT_EQ(chunk_for({.rate = 8e9, .best_rate = 8e9}, 16 * mib, 4), 4 * mib);
  EXPECT_EQ(chunk_for({.rate = 2e9, .best_rate = 8e9}, 16 * mib, 4), mib);
  EXPECT_EQ(chunk_for({.rate = 40.0 * mib}, gib, 4), mib);
  EXPECT_EQ(chunk_for({.rate = 400.0 * mib, .round_trip = 20ms}, gib, 4), 128 * mib);
}

TEST(Gids, ThoseThatCrossRoutersComeFirst) {
  using enum verbs::Gid::Type;
  std::vector<verbs::Gid> table{{0, roce_v1, ip("fe80::1")},  {1, roce_v2, ip("fe80::1")},
                                {2, roce_v2, ip("fd00::1")},  {3, roce_v1, ip("10.0.0.1")},
                                {4, roce_v2, ip("10.0.0.1")}, {5, roce_v2, ip("::")}};
  const auto indices = [&](std::optional<int> wanted) {
    std::vector<int> found;
    for (const verbs::Gid& gid : verbs::usable_gids(table, wanted)) found.push_back(gid.index);
    return found;
  };
  EXPECT_EQ(indices({}), (std::vector{4, 2}));
  EXPECT_EQ(indices(0), std::vector{0});
  EXPECT_TRUE(indices(5).empty());
  table.resize(2);
  EXPECT_EQ(indices({}), std::vector{1});
}

}  // namespace
}  // namespace peerlane::route
