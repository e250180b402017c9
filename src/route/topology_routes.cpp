// The ways through a machine, as its topology alone tells them.

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <set>
#include <stdexcept>

#include "peerlane/topology.hpp"
#include "route/crossing.hpp"
#include "route/thresholds.hpp"
#include "topology/discover.hpp"

namespace peerlane {
namespace {

using route::Obstacle;

/// Numbers the GPUs by their places in the topology's list.
class TopologyMap final : public route::GpuMap {
 public:
  TopologyMap(const Topology& topology, const Routing& routing)
      : topology_(topology),
        model_(topology::Access::model_of(topology)),
        mode_(routing.peer_mode.value_or(PeerMode::automatic)) {
    if (!routing.relays) return;
    relays_.emplace();
    for (const int gpu : *routing.relays) relays_->insert(number_of(fmt::format("cuda:{}", gpu)));
  }

  int number_of(std::string_view name) const {
    const std::string id = topology_.device(name).id;
    const auto found = std::ranges::find(topology_.gpus(), id, &Gpu::id);
    if (found == topology_.gpus().end()) throw std::invalid_argument(fmt::format("{} is not a GPU", id));
    return static_cast<int>(found - topology_.gpus().begin());
  }

  int count() const override { return static_cast<int>(topology_.gpus().size()); }
  std::string name(int gpu) const override { return topology_.gpus()[gpu].id; }
  Link link(int from, int to) const override { return topology_.link(name(from), name(to)); }

  std::optional<std::string> against_relay(int gpu) const override {
    if (relays_ && !relays_->contains(gpu)) return "not among the relays allowed";
    if (model_.discovered && !model_.gpus[gpu].cuda_index)
      return "not visible to the process, as under CUDA_VISIBLE_DEVICES";
    return std::nullopt;
  }

  Obstacle against_access(int mover, int owner) override {
    for (const Gpu* gpu : {&topology_.gpus()[mover], &topology_.gpus()[owner]}) {
      if (gpu->mig == true)
        return {fmt::format("{} is split into MIG instances, which have no peers", gpu->id)};
      if (gpu->unified_addressing == false) return {fmt::format("{} has no unified addressing", gpu->id)};
    }
    // A pair that has failed a trial one way is not trusted the other.
    for (const topology::PairFacts& facts :
         {model_.facts(name(mover), name(owner)), model_.facts(name(owner), name(mover))}) {
      if (mode_ != PeerMode::write && !facts.read_fault.empty()) return {facts.read_fault, true};
      if (mode_ != PeerMode::read && !facts.write_fault.empty()) return {facts.write_fault, true};
    }
    return {};
  }

  std::optional<route::Detour> detour(int src, int dst, std::vector<std::string>& reasons) const override {
    return route::detour_in(topology_, name(src), name(dst), reasons);
  }

 private:
  const Topology& topology_;
  const topology::Model& model_;
  PeerMode mode_;
  std::optional<std::set<int>> relays_;
};

std::string against_nic(const Topology& topology, const std::string& gpu, const NearestNic& nearest) {
  const Nic& nic = *topology.find_nic(nearest.nic);
  if (nearest.link_class > LinkClass::pxb) return fmt::format("none shares a PCIe switch with {}", gpu);
  if (nic.rdma == false || nic.gpudirect == false) return fmt::format("{} has no GPUDirect RDMA", nic.id);
  return nearest.bandwidth ? "" : fmt::format("the rate of {} is unknown", nic.id);
}

GpuRoute within(const std::string& gpu, const Link& link) {
  GpuRoute route;
  route.hops = {gpu, gpu};
  route.steps = {{gpu, gpu, to_string(link), gpu}};
  route.method = "within " + gpu;
  route.bandwidth = link.bandwidth;
  return route;
}

/// What a reader of the route should know besides why it is not a better one.
void add_remarks(GpuRoute& route, const Link& link) {
  const bool is_staged = route.kind == RouteKind::staged;
  if (is_staged && route.hops[1] == "host") return;
  route.reasons.push_back(fmt::format("not staged through the host: that takes two steps over PCIe, at {}",
                                      route::to_string(link.staged_bandwidth)));
  if (is_staged) {
    route.reasons.emplace_back("GPUDirect RDMA is assumed; a real copy tries it first");
  } else if (route.kind == RouteKind::direct && !is_nvlink(link.link_class) &&
             link.peer_access == PeerStatus::unknown) {
    route.reasons.emplace_back(
        "peer access is assumed; add the output of `nvidia-smi topo -p2p r` to be sure");
  }
}

/// A link has the measurements of the other kinds of route.
void prefer_measurement(GpuRoute& relay, const Topology& topology) {
  for (const Measurement& each : topology.measurements()) {
    if (each.route == relay.kind && !each.both_ways && each.src == relay.hops.front() &&
        each.dst == relay.hops.back()) {
      relay.bandwidth = {each.gb_per_s, Bandwidth::Source::measured,
                         fmt::format("relayed copies of {} bytes", each.nbytes)};
    }
  }
}

/// The rate of each peer link, 0 if it is unknown.
using Widths = std::vector<std::vector<std::optional<double>>>;

/// Over links at least that wide. Empty if there is none.
std::vector<int> shortest_path(const TopologyMap& gpus, const Widths& widths, int src, int dst,
                               double width) {
  std::vector<std::vector<int>> paths(widths.size());
  paths[src] = {src};
  for (std::deque<int> queue{src}; !queue.empty(); queue.pop_front()) {
    const int from = queue.front();
    for (int to = 0; to < gpus.count(); ++to) {
      if (!paths[to].empty() || !widths[from][to] || *widths[from][to] < width) continue;
      paths[to] = paths[from];
      paths[to].push_back(to);
      if (!gpus.against_relay(to)) queue.push_back(to);
    }
  }
  return paths[dst];
}

/// The lower, the better a NIC serves a GPU.
std::tuple<LinkClass, bool, double> rank_of(const Topology& topology, const Gpu& gpu, const Nic& nic) {
  return {topology.link(gpu.id, nic.id).link_class, nic.rdma == false, -nic.gb_per_s.value_or(0)};
}

std::vector<const Nic*> best_nics(const Topology& topology, const Gpu& gpu) {
  std::vector<const Nic*> best;
  for (const Nic& nic : topology.nics()) {
    const auto rank = rank_of(topology, gpu, nic);
    if (!best.empty() && rank < rank_of(topology, gpu, *best.front())) best.clear();
    if (best.empty() || rank == rank_of(topology, gpu, *best.front())) best.push_back(&nic);
  }
  return best;
}

std::string why_second(const Topology& topology, const Gpu& gpu, const Nic& nic, const Nic& chosen) {
  const auto [link, lacks_rdma, slowness] = rank_of(topology, gpu, nic);
  const auto [best_link, best_lacks_rdma, best_slowness] = rank_of(topology, gpu, chosen);
  if (link != best_link)
    return fmt::format("its class is {}, and not {}", to_string(link), to_string(best_link));
  if (lacks_rdma != best_lacks_rdma) return "it has no RDMA";
  if (slowness != best_slowness) return nic.gb_per_s ? "it is slower" : "its rate is unknown";
  return "it is as good, and neighbouring GPUs take turns";
}

}  // namespace

std::optional<route::Detour> route::detour_in(const Topology& topology, const std::string& src,
                                              const std::string& dst, std::vector<std::string>& reasons) {
  const std::optional<NearestNic> out = topology.nearest_nic(src);
  const std::optional<NearestNic> in = topology.nearest_nic(dst);
  if (!out || !in) return std::nullopt;
  std::string cause = against_nic(topology, src, *out);
  if (cause.empty()) cause = against_nic(topology, dst, *in);
  if (cause.empty()) return Detour{*out, *in, *narrower(out->bandwidth, in->bandwidth)};
  reasons.push_back("not by the NICs: " + cause);
  return std::nullopt;
}

GpuRoute Topology::route(std::string_view src, std::string_view dst, std::uint64_t size,
                         const Routing& routing, std::optional<std::uint64_t> run_size) const {
  namespace thresholds = peerlane::route::thresholds;
  if (run_size == std::uint64_t{0}) throw std::invalid_argument("run_size must be at least 1");
  const Routing options = route::completed(routing);
  TopologyMap map(*this, options);
  const route::Wish wish{map.number_of(src), map.number_of(dst), size};
  const Link between = map.link(wish.src, wish.dst);
  const bool is_within = wish.src == wish.dst;

  GpuRoute chosen =
      is_within ? within(map.name(wish.src), between) : choose_crossing(map, wish, options).route;
  if (!is_within) add_remarks(chosen, between);
  if (chosen.kind == RouteKind::relay) prefer_measurement(chosen, *this);
  if (run_size.value_or(size) < size && (is_within || *run_size < thresholds::copy_engine_run))
    chosen.engine = GpuRoute::Engine::kernel;
  if (chosen.bandwidth && chosen.bandwidth->gb_per_s > 0) {
    chosen.seconds =
        std::chrono::duration<double>(thresholds::gpu_copy_latency * chosen.steps.size()).count() +
        static_cast<double>(size) / (chosen.bandwidth->gb_per_s * 1e9);
  }
  return chosen;
}

std::optional<WidestPath> Topology::widest_path(std::string_view src, std::string_view dst,
                                                const Routing& routing) const {
  const Routing options = route::completed(routing);
  TopologyMap map(*this, options);
  const int first = map.number_of(src);
  const int last = map.number_of(dst);
  if (first == last) return WidestPath{{map.name(first)}, map.link(first, last).bandwidth};

  Widths widths(map.count(), Widths::value_type(map.count()));
  std::set<double, std::greater<>> distinct;
  for (int from = 0; from < map.count(); ++from) {
    for (int to = 0; to < map.count(); ++to) {
      if (from == to || !may_be_peers(map, from, to, options) || !map.against_access(from, to).cause.empty())
        continue;
      widths[from][to] = map.link(from, to).bandwidth.value_or(Bandwidth()).gb_per_s;
      distinct.insert(*widths[from][to]);
    }
  }
  for (const double width : distinct) {
    const std::vector<int> path = shortest_path(map, widths, first, last, width);
    if (path.empty()) continue;
    WidestPath widest{{}, map.link(path[0], path[1]).bandwidth};
    for (const int gpu : path) widest.hops.push_back(map.name(gpu));
    for (std::size_t i = 2; i < path.size(); ++i)
      widest.bandwidth = route::narrower(widest.bandwidth, map.link(path[i - 1], path[i]).bandwidth);
    return widest;
  }
  return std::nullopt;
}

std::optional<NearestNic> Topology::nearest_nic(std::string_view name) const {
  const auto place = gpus().begin() + TopologyMap(*this, {}).number_of(name);
  const Gpu& gpu = *place;
  const std::vector<const Nic*> best = best_nics(*this, gpu);
  if (best.empty()) return std::nullopt;
  const auto turn = static_cast<std::size_t>(std::count_if(
      gpus().begin(), place, [&](const Gpu& other) { return best_nics(*this, other) == best; }));
  const Nic& nic = *best[turn % best.size()];

  const Link to_nic = link(gpu.id, nic.id);
  NearestNic nearest{nic.id, to_nic.link_class, {}, {}};
  if (nic.gb_per_s) {
    const Bandwidth line{*nic.gb_per_s, Bandwidth::Source::estimated, "the line rate of " + nic.id};
    nearest.bandwidth = route::narrower(line, to_nic.bandwidth).value_or(line);
  }
  for (const Nic& other : nics()) {
    if (&other != &nic)
      nearest.reasons.push_back(fmt::format("not {}: {}", other.id, why_second(*this, gpu, other, nic)));
  }
  return nearest;
}

}  // namespace peerlane
