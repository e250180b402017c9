#include "support/network.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>

#include <array>
#include <cstdio>
#include <sstream>

#include "support/expect.hpp"
#include "support/site.hpp"

namespace peerlane::test {
namespace {

using Side = Network::Side;

const Network* current_network = nullptr;

os::Fd own_space() {
  return os::Fd::checked(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC),
                         "finding the network namespace");
}

void enter(const os::Fd& space) {
  if (::setns(space.get(), CLONE_NEWNET) != 0) os::throw_errno("entering a network namespace");
}

os::Fd new_space() {
  const os::Fd earlier = own_space();
  if (::unshare(CLONE_NEWNET) != 0) os::throw_errno("making a network namespace");
  os::Fd made = own_space();
  enter(earlier);
  return made;
}

std::string interface(Side side, int rail) {
  return fmt::format("{}{}", side == Side::near ? "near" : "far", rail);
}

int host_number(const Network::Shape& shape, Side side, int rail) {
  return (side == Side::near ? 1 : 2) + (shape.is_flat ? 2 * rail : 0);
}

/// The addresses are of ranges that are set aside for tests.
std::string set_up_commands(const Network::Shape& shape, Side side) {
  std::string commands = "ip link set lo up";
  for (int rail = 0; rail < shape.rails; ++rail) {
    const int subnet = shape.is_flat ? 0 : rail;
    const int host = host_number(shape, side, rail);
    const std::string name = interface(side, rail);
    if (shape.has_ipv4)
      commands += fmt::format(" && ip address add 198.19.{}.{}/24 dev {}", subnet, host, name);
    if (shape.has_ipv6)
      commands += fmt::format(" && ip address add 2001:db8:{}::{}/64 dev {} nodad", subnet + 1, host, name);
    commands += fmt::format(" && echo 0 >/proc/sys/net/ipv6/conf/{0}/accept_dad && ip link set {0} up", name);
  }
  // As clouds set up a machine with several NICs in one subnet.
  for (int rail = 0; shape.is_flat && rail < shape.rails; ++rail) {
    commands += fmt::format(
        " && ip route add 198.19.0.0/24 dev {0} table {1} && ip rule add from 198.19.0.{2} table {1}",
        interface(side, rail), 100 + rail, host_number(shape, side, rail));
  }
  return commands + " && nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }'";
}

}  // namespace

Network::Visit::Visit(const Network& network, Side side) : earlier_(own_space()) {
  enter(network.space(side));
}

Network::Visit::~Visit() { ::setns(earlier_.get(), CLONE_NEWNET); }

std::optional<std::string> Network::missing() {
  try {
    new_space();
  } catch (const Error& error) {
    return fmt::format("{}; run it under `unshare -rn`", error.what());
  }
  if (std::system("PATH=$PATH:/usr/sbin:/sbin; command -v ip >/dev/null && command -v nft >/dev/null") != 0)
    return "it needs iproute2 and nftables";
  return std::nullopt;
}

const Network* Network::current() { return current_network; }

Network::Network(Shape shape) : outside_(own_space()), near_(new_space()), far_(new_space()) {
  FarSite::end_idle_processes();
  for (int rail = 0; rail < shape.rails; ++rail) {
    run(Side::near, fmt::format("ip link add near{0} type veth peer name far{0} netns /proc/{1}/fd/{2}", rail,
                                ::getpid(), far_.get()));
  }
  for (const Side side : {Side::near, Side::far}) run(side, set_up_commands(shape, side));
  // An interface is not running until the kernel has got round to noticing its carrier.
  for (const Side side : {Side::near, Side::far})
    eventually([&] { return run(side, "ip -o link show type veth | grep -v 'state UP' || true").empty(); });
  enter(near_);
  current_network = this;
}

Network::~Network() {
  FarSite::end_idle_processes();
  current_network = nullptr;
  ::setns(outside_.get(), CLONE_NEWNET);
}

std::string Network::run(Side side, const std::string& command) const {
  const Visit visit(*this, side);
  FILE* pipe = ::popen(fmt::format("PATH=$PATH:/usr/sbin:/sbin; ({}) 2>&1", command).c_str(), "re");
  if (pipe == nullptr) os::throw_errno("starting a shell");
  std::string output;
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), pipe) != nullptr;)
    output += line.data();
  if (::pclose(pipe) != 0) throw std::runtime_error(fmt::format("`{}` failed: {}", command, output));
  return output;
}

void Network::filter(Side side, const std::string& rule) const {
  run(side, fmt::format("nft 'add rule inet t in {}'", rule));
}

void Network::cut(int rail, std::uint64_t after_bytes) const {
  const std::string condition = after_bytes > 0 ? fmt::format("quota name rail{} ", rail) : "";
  for (const Side side : {Side::near, Side::far}) {
    // One quota for what comes and what goes, so that both directions end together.
    const std::string name = interface(side, rail);
    run(side, fmt::format("nft 'add quota inet t rail{0} {{ over {1} bytes }}; "
                          "add chain inet t out {{ type filter hook output priority 0; }}; "
                          "add rule inet t in iifname {2} {3}drop; add rule inet t out oifname {2} {3}drop'",
                          rail, std::max<std::uint64_t>(after_bytes, 1), name, condition));
  }
}

void Network::mend() const {
  for (const Side side : {Side::near, Side::far})
    run(side,
        "nft 'delete table inet t; add table inet t; add chain inet t in { type filter hook input priority "
        "0; }'");
}

std::uint64_t Network::bytes_sent(Side side, int rail) const {
  constexpr int column_of_bytes_sent = 9;
  std::istringstream row(run(side, fmt::format("sed -n 's/^ *{}://p' /proc/net/dev", interface(side, rail))));
  std::uint64_t value = 0;
  for (int column = 0; column < column_of_bytes_sent; ++column) row >> value;
  return value;
}

const os::Fd& Network::space(Side side) const {
  return side == Side::near ? near_ : side == Side::far ? far_ : outside_;
}

}  // namespace peerlane::test
