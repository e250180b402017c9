#include "bench/remote_side.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "bench/channel.hpp"
#include "bench/local_side.hpp"
#include "json.hpp"
#include "peerlane/error.hpp"

using nlohmann::json;

namespace peerlane::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, name, size, shrink)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, workload, role, place, lane, threads, seed, encrypt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Expected, own_seed, source_seed, origins)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SocketAddress, host, port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SocketOffer, addresses, ticket)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, device, cpu, cores, gpu, kernel, free_host_bytes,
                                   free_device_bytes)

namespace {

class RemoteSide final : public Side {
 public:
  explicit RemoteSide(std::string_view address) { channel_.connect(address); }

  ~RemoteSide() override {
    try {
      call("quit", {}, Seconds(5));
    } catch (const std::exception&) {
      // Its answer is to close the channel.
    }
  }

  Machine describe(std::optional<Device> device) override { return call("describe", device); }
  Network describe_network() override { return call("describe_network", {}); }
  void prepare(const Assignment& assignment) override { call("prepare", assignment); }
  void release() override { call("release", {}); }
  void fill(std::uint64_t seed) override { call("fill", seed); }
  void verify(const Expected& expected) override { call("verify", expected); }
  std::string share(const BlockIds& blocks) override { return call("share", blocks); }
  RailTallies rails() override { return call("rails", {}); }
  SocketOffer serve_bare_sockets(const std::vector<std::string>& interfaces) override {
    return call("serve_bare_sockets", interfaces);
  }
  void keep_busy(bool busy) override { call("keep_busy", busy); }

 private:
  json call(const char* method, const json& argument, TimeLimit timeout = {}) {
    channel_.send(json{{"version", version()}, {"method", method}, {"argument", argument}}.dump());
    const json reply = json::parse(channel_.receive(timeout));
    if (reply.contains("error")) throw Error("on the far side: " + reply["error"].get<std::string>());
    return reply.at("result");
  }

  Channel channel_{"local"};
};

json dispatch(Side& side, const std::string& method, const json& argument) {
  if (method == "describe") return side.describe(argument.get<std::optional<Device>>());
  if (method == "describe_network") return side.describe_network();
  if (method == "rails") return side.rails();
  if (method == "share") return side.share(argument);
  if (method == "serve_bare_sockets") return side.serve_bare_sockets(argument);
  if (method == "prepare") {
    side.prepare(argument);
  } else if (method == "release") {
    side.release();
  } else if (method == "fill") {
    side.fill(argument);
  } else if (method == "verify") {
    side.verify(argument);
  } else if (method == "keep_busy") {
    side.keep_busy(argument);
  } else {
    throw Unsupported(fmt::format("unknown request '{}'", method));
  }
  return {};
}

json answer(Side& side, const json& request) {
  try {
    if (const std::string theirs = request.at("version"); theirs != version()) {
      throw Unsupported(
          fmt::format("this is peerlane {}, not {}: use one version on both", version(), theirs));
    }
    return {{"result", dispatch(side, request.at("method"), request.at("argument"))}};
  } catch (const std::exception& error) {
    return {{"error", error.what()}};
  }
}

/// The channel has taken any port that was asked for.
std::string with_any_port(const std::string& listen) {
  const bool has_port = listen.find("]:") != std::string::npos || std::ranges::count(listen, ':') == 1;
  return has_port ? listen.substr(0, listen.rfind(':')) + ":0" : listen;
}

}  // namespace

std::unique_ptr<Side> connect_to_side(std::string_view address) {
  return std::make_unique<RemoteSide>(address);
}

void serve_as_side(const std::string& listen, std::string_view subcommand, bool quiet) {
  Channel channel(listen);
  if (!quiet)
    fmt::print(stderr, "Waiting for 'peerlane {} --connect ADDRESS'. The address is a secret:\n", subcommand);
  fmt::print("{}\n", channel.address());
  std::fflush(stdout);
  channel.accept();
  LocalSide side(with_any_port(listen));
  while (true) {
    const json request = json::parse(channel.receive());
    if (request.at("method") == "quit") return;
    channel.send(to_text(answer(side, request)));
  }
}

}  // namespace peerlane::cli
