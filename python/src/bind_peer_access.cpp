#include "bindings.hpp"
#include "gpu_arguments.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer_access.hpp"
#include "records.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

struct Direction {
  int gpu;
  int peer;
};

/// Nothing stands for every pair.
std::optional<Direction> to_direction(nb::handle gpu, nb::handle peer) {
  if (gpu.is_none() != peer.is_none()) throw nb::type_error("name two GPUs, or none for every pair");
  return gpu.is_none() ? std::nullopt : std::optional(Direction{to_gpu(gpu), to_gpu(peer)});
}

bool can_access(nb::handle gpu, nb::handle peer) {
  return without_gil([a = to_gpu(gpu), b = to_gpu(peer)] { return can_access_peer(a, b); });
}

std::optional<int> enable(nb::handle gpu, nb::handle peer) {
  return without_gil([one = to_direction(gpu, peer)]() -> std::optional<int> {
    if (!one) return enable_peer_access();
    enable_peer_access(one->gpu, one->peer);
    return std::nullopt;
  });
}

void disable(nb::handle gpu, nb::handle peer, TimeoutArgument timeout) {
  constexpr double default_timeout = 10;
  wait_interruptibly<StillInUse>(
      timeout.value_or(default_timeout), [one = to_direction(gpu, peer)](Seconds slice) {
        one ? disable_peer_access(one->gpu, one->peer, slice) : disable_peer_access(slice);
      });
}

bool enabled(nb::handle gpu, nb::handle peer) {
  return without_gil([one = to_direction(gpu, peer)] {
    return one ? peer_access_enabled(one->gpu, one->peer) : peer_access_enabled();
  });
}

PeerTrial try_access(nb::handle gpu, nb::handle peer, TimeoutArgument timeout) {
  return without_gil(
      [a = to_gpu(gpu), b = to_gpu(peer), timeout] { return try_peer_access(a, b, TimeLimit(timeout)); });
}

Measurement measure(nb::handle src, nb::handle dst, nb::handle size, bool both_ways, int repeats,
                    nb::handle routing) {
  const MeasureOptions options{.size = to_size(size, "size"),
                               .repeats = repeats,
                               .both_ways = both_ways,
                               .routing = to_routing(routing)};
  return without_gil([&, a = to_gpu(src), b = to_gpu(dst)] { return measure_bandwidth(a, b, options); });
}

void construct_routing(Routing* self, nb::handle prefer_nvlink, nb::handle max_peer_class,
                       nb::handle min_peer_size, nb::handle peer_mode, nb::handle relays,
                       nb::handle trial_timeout) {
  Routing routing{.prefer_nvlink = to_option<bool>(prefer_nvlink, "prefer_nvlink"),
                  .trial_timeout = TimeLimit(to_option<double>(trial_timeout, "trial_timeout"))};
  if (const auto name = to_option<std::string>(max_peer_class, "max_peer_class"))
    routing.max_peer_class = parse_peer_class(*name);
  if (!min_peer_size.is_none()) routing.min_peer_size = to_size(min_peer_size, "min_peer_size");
  if (const auto name = to_option<std::string>(peer_mode, "peer_mode"))
    routing.peer_mode = parse_peer_mode(*name);
  if (nb::isinstance<nb::str>(relays)) throw nb::type_error("relays takes a list of GPUs, not a str");
  if (!relays.is_none()) {
    routing.relays.emplace();
    for (const nb::handle gpu : relays) routing.relays->push_back(to_gpu(gpu));
  }
  new (self) Routing(std::move(routing));
}

void bind_routing(nb::module_& module) {
  const auto max_peer_class = [](const Routing& routing) -> std::string {
    if (!routing.max_peer_class) return "";
    return routing.max_peer_class == LinkClass::self ? "none"
                                                     : std::string(to_string(*routing.max_peer_class));
  };
  const auto peer_mode = [](const Routing& routing) {
    return std::string(routing.peer_mode ? to_string(*routing.peer_mode) : "");
  };
  const auto trial_timeout = [](const Routing& routing) {
    return routing.trial_timeout ? std::optional(routing.trial_timeout->count()) : std::nullopt;
  };
  Record<Routing>(
      module, "Routing",
      "How copies between two GPUs may go. A context reads what is left as None from PEERLANE_<OPTION>.",
      {"prefer_nvlink", "max_peer_class", "min_peer_size", "peer_mode", "relays", "trial_timeout"})
      .field("prefer_nvlink", &Routing::prefer_nvlink,
             "Lets a relay over NVLink replace peer access over PCIe.")
      .field("max_peer_class", max_peer_class, "The farthest class that may use peer access, or 'none'.")
      .field("min_peer_size", &Routing::min_peer_size, "A copy of fewer bytes is staged through the host.")
      .field("peer_mode", peer_mode, "'auto', 'read' or 'write'.")
      .field("relays", &Routing::relays, "The GPUs that may relay.")
      .field("trial_timeout", trial_timeout, "Seconds after which a pair's trial counts as stalled.")
      .def("__init__", construct_routing, nb::kw_only(), "prefer_nvlink"_a = nb::none(),
           "max_peer_class"_a = nb::none(), "min_peer_size"_a = nb::none(), "peer_mode"_a = nb::none(),
           "relays"_a = nb::none(), "trial_timeout"_a = nb::none());
}

}  // namespace

void bind_peer_access(nb::module_& module) {
  const auto gpu = "gpu"_a = nb::none();
  const auto peer = "peer"_a = nb::none();
  const auto timeout = "timeout"_a = nb::none();
  const MeasureOptions defaults;

  bind_routing(module);
  Record<PeerTrial>(module, "PeerTrial",
                    "What came of sending a pattern between two GPUs. True if it passed.",
                    {"outcome", "detail"})
      .field("outcome", &PeerTrial::outcome, "'passed', 'unsupported', 'corrupted', 'stalled' or 'failed'.")
      .field("detail", &PeerTrial::detail, "What was seen, and any cure.")
      .def("__bool__", [](const PeerTrial& trial) { return trial.outcome == PeerTrial::Outcome::passed; });

  module.def(
      "can_access_peer", can_access, "gpu"_a, "peer"_a,
      "What the driver says of gpu using the memory of peer. Each is a number, 'cuda:N' or a torch.device.\n"
      "The answer is kept. True for one GPU; False without CUDA, and with a warning if the driver fails.");
  module.def(
      "clear_cache", [] { without_gil(clear_cache); },
      "Forgets those answers, the verdicts of trials, and the topology by which copies are routed.");
  module.def("enable_peer_access", enable, gpu, peer,
             "Lets kernels on gpu use the memory of peer.\n"
             "With no GPUs, for every pair that can, and returns how many directions that is.");
  module.def("disable_peer_access", disable, gpu, peer, timeout,
             "Undoes what peerlane enabled, and keeps copies from using it until enable_peer_access.\n"
             "Leaves what the application enabled. Waits for transfers, and may raise StillInUse.");
  module.def("peer_access_enabled", enabled, gpu, peer,
             "Whether it is enabled now, by anybody. With no GPUs, whether it is for every pair that can.");
  module.def("try_peer_access", try_access, "gpu"_a, "peer"_a, timeout,
             "Has gpu read and write a pattern in the memory of peer. Later copies go by the verdict.");
  module.def("measure_bandwidth", measure, "src"_a, "dst"_a, "size"_a = defaults.size, nb::kw_only(),
             "both_ways"_a = false, "repeats"_a = defaults.repeats, "routing"_a = nb::none(),
             "Times real copies. The result is kept for the process, and takes the place of the estimate.");
}

}  // namespace peerlane::python
