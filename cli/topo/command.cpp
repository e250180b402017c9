#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "commands.hpp"
#include "topo/topo.hpp"
#include "topology/files.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

using Paths = std::vector<std::string>;

constexpr std::uint64_t largest_size = gib * gib;

Topology::Dump read_dump(const std::string& path) {
  if (path != "-") return {topology::read_file(path), path};
  const std::string name = "standard input";
  return {topology::read_to_end(STDIN_FILENO, name), name};
}

Topology topology_from(const Paths& paths) {
  if (paths.empty()) return Topology::discover();
  if (std::ranges::count(paths, "-") > 1)
    throw CLI::ValidationError("--from", "standard input can be read only once");
  std::vector<Topology::Dump> dumps(paths.size());
  std::ranges::transform(paths, dumps.begin(), read_dump);
  return Topology::parse(dumps);
}

void add_from_option(CLI::App& command, Paths& paths) {
  command
      .add_option("--from", paths,
                  "Read dumps of nvidia-smi, NCCL, hwloc or 'topo --json' instead of this machine; - is "
                  "standard input")
      ->type_name("FILE");
}

struct TopoSettings {
  Paths from;
  std::optional<std::string> svg;
  bool json = false;
};

void run_topo(const TopoSettings& settings) {
  if (settings.svg == "-" && settings.json)
    throw CLI::ValidationError("--svg", "--json has standard output already");
  for (const std::string& path : settings.from) {
    std::error_code missing;
    if (settings.svg && std::filesystem::equivalent(path, *settings.svg, missing))
      throw CLI::ValidationError("--svg", "it would overwrite the dump " + path);
  }

  const Topology topology = topology_from(settings.from);
  if (settings.svg == "-") return fmt::print("{}", draw_picture(topology));
  if (settings.svg) topology::write_file(*settings.svg, draw_picture(topology));
  const bool is_this_machine = settings.from.empty();
  if (!settings.json) {
    print_matrix(topology);
    if (is_this_machine) print_network(discover_network());
    return;
  }
  const std::string json = is_this_machine ? to_json(topology, discover_network()) : topology.to_json();
  fmt::print("{}{}", json, json.ends_with('\n') ? "" : "\n");
}

struct RouteSettings {
  Paths from;
  RouteQuery query;
  bool json = false;
};

/// In "--from FILE SRC DST", the list of files has taken the GPUs too.
void reclaim_gpus(RouteSettings& settings) {
  for (std::string* gpu : {&settings.query.dst, &settings.query.src}) {
    if (!gpu->empty()) continue;
    if (settings.from.size() < 2) throw CLI::RequiredError("A pair of GPUs, SRC DST,");
    *gpu = settings.from.back();
    settings.from.pop_back();
  }
}

std::vector<int> parse_relays(const std::string& text) {
  std::vector<int> gpus;
  if (text == "none") return gpus;
  for (const std::string& word : CLI::detail::split(text, ',')) {
    if (!CLI::detail::lexical_cast(word, gpus.emplace_back()))
      throw CLI::ValidationError("--relays", fmt::format("'{}' is not the number of a GPU", word));
  }
  return gpus;
}

void add_routing_options(CLI::App& command, Routing& routing) {
  command.add_flag_function(
      "--prefer-nvlink,!--no-prefer-nvlink",
      [&routing](std::int64_t count) { routing.prefer_nvlink = count > 0; },
      "Whether a relay over NVLink may replace peer access over PCIe. Default: it may");
  add_parsed(command, "--max-peer-class", routing.max_peer_class, parse_peer_class,
             "The farthest class that may use peer access, or none. Default: SYS")
      ->type_name("CLASS");
  as_size(command.add_option("--min-peer-size", routing.min_peer_size, "Stage smaller copies"), largest_size,
          0);
  add_parsed(command, "--peer-mode", routing.peer_mode, parse_peer_mode, "Force pulling or pushing")
      ->type_name("auto|read|write");
  add_parsed(command, "--relays", routing.relays, parse_relays,
             "The GPUs that may relay, each the N of cuda:N. Default: all that are visible")
      ->type_name("N,...|none");
}

}  // namespace

void add_topo_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("topo", "Show the GPUs and NICs, and how they are joined");
  const auto settings = std::make_shared<TopoSettings>();
  add_from_option(command, settings->from);
  command.add_flag("--json", settings->json, "Print JSON instead of tables");
  as_output_file(command.add_option("--svg", settings->svg, "Also draw the machine; - is standard output"));
  command.callback([settings] { run_topo(*settings); });
}

void add_route_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("route", "Show the way that a copy takes between two GPUs, and why");
  const auto settings = std::make_shared<RouteSettings>();
  RouteQuery& query = settings->query;
  command.add_option("SRC", query.src, "Such as GPU0, 0, cuda:0, a bus id or a UUID")->type_name("");
  command.add_option("DST", query.dst, "Likewise")->type_name("");
  add_from_option(command, settings->from);
  as_size(command.add_option("--size", query.nbytes, "Of the copy. Default: 64MiB"), largest_size, 0);
  as_size(command.add_option("--run-size", query.run_bytes, "Of its contiguous runs. Default: --size"),
          largest_size);
  add_routing_options(command, query.routing);
  command.add_flag("--json", settings->json, "Print JSON instead of text");
  command.callback([settings] {
    reclaim_gpus(*settings);
    settings->query.routing = with_defaults(settings->query.routing);
    (settings->json ? print_route_json : print_route)(topology_from(settings->from), settings->query);
  });
}

}  // namespace peerlane::cli
