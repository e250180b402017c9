#include <memory>
#include <string>

#include "commands.hpp"
#include "latency/latency.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

constexpr std::uint64_t largest_size = 4 * mib;

struct Settings {
  Device device;
  std::optional<std::uint64_t> bytes;
  std::optional<int> repeat;
  std::optional<Lane> lane;
  bool json = false;
  bool echo = false;
};

LatencyResult measure(const Settings& settings) {
  const auto with_defaults = [&](std::uint64_t bytes, int repeat) {
    return PingPong{settings.bytes.value_or(bytes), settings.repeat.value_or(repeat), settings.lane};
  };
  if (!settings.device.is_cuda()) return measure_host_latency(with_defaults(8, 100000));
  return measure_stream_latency(with_defaults(64 * kib, 101), settings.device.index());
}

}  // namespace

void add_latency_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("latency", "Measure send and recv, with a message that goes back and forth");
  const auto settings = std::make_shared<Settings>();
  add_parsed(command, "--device", settings->device, parse_device,
             "cpu (default): two processes. A GPU: two streams of this process")
      ->type_name("cpu|cuda:N");
  as_size(command.add_option("--size", settings->bytes, "Up to 4MiB. Default: 8, and 64KiB on a GPU"),
          largest_size);
  add_parsed(command, "--lane", settings->lane, parse_lane, "Allow only this lane")->type_name("LANE");
  command.add_option("--repeat", settings->repeat, "Samples. Default: 100000, and 101 on a GPU")
      ->check(CLI::Range(1, 10000000).description(""))
      ->type_name("N");
  command.add_flag("--json", settings->json, "Print JSON instead of a table");
  // For the second process. Without a group, the help leaves it out.
  command.add_flag("--echo", settings->echo)->group("");

  command.callback([settings] {
    if (settings->echo) return echo_messages();
    (settings->json ? print_json : print_table)(measure(*settings));
  });
}

}  // namespace peerlane::cli
