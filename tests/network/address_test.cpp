// Listening, and getting through to a listener on another machine.

#include <fmt/core.h>

#include "network/fixture.hpp"
#include "wire/ticket.hpp"

namespace peerlane::test {
namespace {

using ApartAddresses = ApartTest;

std::vector<std::string> endpoints_in(const std::string& address) {
  std::vector<std::string> spelled;
  for (const os::Endpoint& endpoint : wire::parse_address(address).endpoints)
    spelled.push_back(to_string(endpoint));
  return spelled;
}

Options listening(const std::string& listen) {
  Options options = between_machines();
  options.listen = listen;
  return options;
}

TEST_F(ApartAddresses, AutoOffersEveryInterfaceWithBridgesLastAndNoLoopback) {
  const Network network({.rails = 2, .has_ipv6 = true});
  network.run(Side::near,
              "ip link set near0 down && ip link add docker0 type bridge && ip link add port type veth peer "
              "name guest && "
              "ip link set port master docker0 up && ip link set guest up && ip link set docker0 up && "
              "ip address add 198.19.9.1/24 dev docker0");
  const std::vector<std::string> expected{"198.19.1.1:7000", "[2001:db8:2::1]:7000", "198.19.9.1:7000"};
  EXPECT_TRUE(
      eventually([&] { return endpoints_in(Context(listening("auto:7000")).address()) == expected; }));
}

TEST_F(ApartAddresses, EveryWayOfSpellingOneIsReached) {
  const Network network({.rails = 2, .has_ipv6 = true});
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {"far1:7001", {"198.19.1.2:7001", "[2001:db8:2::2]:7001"}},
      {"far1,far0:7002",
       {"198.19.1.2:7002", "198.19.0.2:7002", "[2001:db8:2::2]:7002", "[2001:db8:1::2]:7002"}},
      {"198.19.0.2:7003", {"198.19.0.2:7003"}},
      {"[2001:db8:1::2]:7004", {"[2001:db8:1::2]:7004"}},
      {"0.0.0.0:7005", {"198.19.0.2:7005", "198.19.1.2:7005"}},
      {"2001:db8:2::2", {}},
      {"198.19.1.2", {}},
      {":0", {}}};
  for (const auto& [listen, endpoints] : cases) {
    SCOPED_TRACE(listen);
    Pair pair(mib, {}, listening(listen));
    EXPECT_TRUE(endpoints.empty() || endpoints_in(pair.far.address()) == endpoints)
        << testing::PrintToString(endpoints_in(pair.far.address()));
    EXPECT_TRUE(pair.copies(Direction::get));
  }
}

TEST_F(ApartAddresses, ALinkLocalOneKeepsItsZone) {
  const Network network({});
  network.run(Side::near, "ip address add fe80::7/64 dev near0 nodad");
  Context owner(listening("[fe80::7%near0]:7000"));
  EXPECT_EQ(endpoints_in(owner.address()), std::vector<std::string>{"[fe80::7%near0]:7000"});
  EXPECT_TRUE(os::connect_tcp(wire::parse_address(owner.address()).endpoints.front(), [] { return false; }));
}

TEST_F(ApartAddresses, AnUnreachableOneCostsNoTimeout) {
  const Network network({.rails = 3});
  network.cut(0);
  network.cut(1);
  // In turn, the first would use up all of this test's patience.
  Options options = between_machines();
  options.peer_timeout = 1000s;
  Pair pair(mib, options);
  EXPECT_TRUE(pair.copies(Direction::put));
  EXPECT_EQ(pair.rail("far2").bytes, mib);
}

TEST_F(ApartAddresses, IfNoneAnswersTheErrorListsThem) {
  const Network network({.rails = 2});
  FarSite far(Place::fresh_process, Memory::pageable, listening("auto:7000"));
  network.cut(0);
  network.filter(Side::far, "tcp dport 7000 reject with tcp reset");
  Context near({.peer_timeout = 0.5s});
  EXPECT_TRUE(
      throws<PeerLost>([&] { near.connect(far.address(), {.timeout = patience}); },
                       {"198.19.0.2:7000: no answer", "198.19.1.2:7000: Connection refused", "firewall"}));
}

TEST_F(ApartAddresses, AContextThatListensLocallyIsSaidToDoSo) {
  const Network network({});
  for (const Lane lane : {Lane::tcp, Lane::shm}) {
    FarSite far(Place::fresh_process, Memory::pageable, {.lanes = {{lane}}});
    Context near;
    EXPECT_TRUE(throws<PeerLost>([&] { near.connect(far.address()); },
                                 {"listens on \"local\"", "another machine", "listen=\"auto\""}));
  }
}

TEST_F(ApartAddresses, OnePortOfOneSideIsAllThatAFirewallMustOpen) {
  const Network network({.rails = 2});
  network.filter(Side::far, "tcp dport != 7000 drop");
  network.filter(Side::near, "tcp sport != 7000 drop");
  Pair pair(4 * mib, {}, listening("auto:7000"));
  for (const Direction direction : directions) EXPECT_TRUE(pair.copies(direction));

  // The listener asks too, over sockets that the dialler makes for it.
  const Peer peer = pair.near.context.connect(pair.far.address());
  const Bytes expected = pair.near.arena.fill(9);
  pair.near_view.share({.name = "back"});
  const Bytes fetched = pair.far.call(
      [](Site& site) { return contents(site.context.accept(patience).open("back", patience)); });
  EXPECT_TRUE(same_bytes(fetched, expected));
}

TEST_F(ApartAddresses, AnAdvertisedAddressLeadsThroughANat) {
  const Network network({});
  network.run(Side::far,
              "ip address add 198.19.7.7/32 dev lo && nft 'add table ip nat; "
              "add chain ip nat in { type nat hook prerouting priority -100; }; "
              "add rule ip nat in ip daddr 198.19.0.2 tcp dport 9000 dnat to 198.19.7.7:7000'");
  Options options = listening("198.19.7.7:7000");
  EXPECT_THROW(Pair(mib, {}, options), PeerLost);
  options.advertise = "198.19.0.2:9000";
  Pair pair(4 * mib, {}, options);
  EXPECT_EQ(endpoints_in(pair.far.address()).front(), "198.19.0.2:9000");
  for (const Direction direction : directions) EXPECT_TRUE(pair.copies(direction));
}

TEST_F(ApartAddresses, AHostNameIsLookedUpByTheSideThatDials) {
  const Network network({});
  Context listener({.listen = "localhost:7000", .lanes = {{Lane::tcp}}, .advertise = "localhost"});
  wire::Ticket ticket = wire::parse_address(listener.address());
  EXPECT_EQ(to_string(ticket.endpoints.front()), "localhost:7000");
  ticket.endpoints.resize(1);
  Context dialler;
  const Peer peer = dialler.connect(wire::to_text(ticket));
  listener.allocate({100}, DType::uint8).share({.name = "zeros"});
  EXPECT_EQ(contents(peer.open("zeros", patience)), Bytes(100));
}

TEST(Addresses, BadOnesAreRefusedWithTheCause) {
  const auto refuses = [](const Options& options, const std::vector<std::string>& words) {
    return throws<std::invalid_argument>([&] { Context{options}; }, words);
  };
  EXPECT_TRUE(refuses({.listen = "eht0"}, {"listen='eht0'", "interfaces that are up"}));
  EXPECT_TRUE(refuses({.listen = "lo,eht0:7000"}, {"'eht0'"}));
  EXPECT_TRUE(refuses({.listen = "[::1]:70000"}, {"65535"}));
  EXPECT_TRUE(refuses({.listen = ""}, {"empty"}));
  EXPECT_TRUE(refuses({.advertise = "somewhere"}, {"listen=\"auto\""}));
  for (const char* advertise : {"0.0.0.0", "tcp://host:1", "host:0", "a,,b"})
    EXPECT_TRUE(
        refuses({.listen = "lo", .advertise = advertise}, {fmt::format("advertise='{}'", advertise)}));
  EXPECT_TRUE(refuses({.gid_index = -1}, {"gid_index"}));
  setenv("PEERLANE_SERVICE_LEVEL", "16", 1);
  EXPECT_TRUE(refuses({}, {"PEERLANE_SERVICE_LEVEL='16'", "0 to 15"}));
  unsetenv("PEERLANE_SERVICE_LEVEL");
  EXPECT_TRUE(
      refuses({.lanes = {{Lane::rdma, Lane::tcp}}, .encrypt = true}, {"encrypt=True", "rdma", "in clear"}));
}

}  // namespace
}  // namespace peerlane::test
