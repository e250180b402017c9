// A program written against release 0.1, which uses every public name. It must compile and link unchanged
// against every later release, so never edit it: a release that adds names gets a file of its own. It is not
// run.

#include <array>
#include <concepts>
#include <unordered_set>

#include "peerlane/peerlane.hpp"

namespace release_0_1 {

using namespace peerlane;
using namespace std::chrono_literals;
using std::optional, std::string, std::string_view, std::vector;
using u64 = std::uint64_t;

/// Compiles if each value can be had as a `Type`.
template <class Type>
void are(const std::convertible_to<Type> auto&... /*values*/) {}

template <class... Types>
constexpr bool are_values = (std::copyable<Types> && ...);
template <class... Types>
constexpr bool are_comparable = (std::equality_comparable<Types> && ...);
template <class... Types>
constexpr bool are_errors = (std::derived_from<Types, Error> && ...);

static_assert(
    are_values<View, Region, Bundle, Opened, Peer, Plan, Transfer, Signal, Event, Topology, Tensor>);
static_assert(std::movable<Context> && std::movable<Channel> && std::derived_from<Region, View>);
static_assert(are_comparable<Device, Peer, Routing, Topology, Gpu, Nic, Switch, NumaNode, PciDevice, PcieLink,
                             NvLink, NvLinkDomain, ComputeCapability, Bandwidth, Link, Measurement, GpuRoute,
                             RouteStep, WidestPath, NearestNic>);
static_assert(std::derived_from<Error, std::runtime_error> &&
              are_errors<PeerLost, Timeout, Cancelled, Revoked, StillInUse, AccessDenied, Unsupported>);

void name_things() {
  using enum DType;
  are<DType>(boolean, uint8, uint16, uint32, uint64, int8, int16, int32, int64, float16, bfloat16, float32,
             float64, complex32, complex64, complex128, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2,
             float8_e5m2fnuz, float8_e8m0fnu, float4_e2m1fn_x2, parse_dtype("bool"));
  are<Lane>(Lane::local, Lane::cuda_ipc, Lane::shm, Lane::rdma, Lane::tcp, parse_lane("tcp"));
  are<Device>(Device(), Device::cpu(), Device::cuda(), Device::cuda(1), parse_device("cpu"));
  are<bool>(Device().is_cuda());
  are<int>(Device().index(), gpu_count());
  are<std::size_t>(size_of(int8));
  are<string_view>(to_string(int8), to_string(Lane::tcp), version());
  are<string>(to_string(Device()), to_string(Route()));
  are<LogLevel>(LogLevel::debug, LogLevel::info, LogLevel::warning, LogLevel::error);
  set_log_handler(LogHandler());
  set_log_handler([](LogLevel, string_view) {}, LogLevel::debug);
  set_interrupt_check([] {});
}

void open_and_close(const Routing& routing) {
  Context context({.listen = "auto",
                   .lanes = vector{Lane::tcp},
                   .strict = true,
                   .peer_timeout = Seconds(1),
                   .threads = 2,
                   .routing = routing,
                   .advertise = "host",
                   .encrypt = true,
                   .nics = vector<string>{"mlx5_0"},
                   .gid_index = 3});
  are<Options>(context.options(), Context().options());
  are<int>(context.fileno());
  const Peer peer = context.connect(context.address());
  are<Peer>(context.connect("", ConnectOptions{.lanes = vector{Lane::shm}, .timeout = 1s}), context.accept(),
            context.accept(TimeLimit(1s)));
  are<string>(peer.id());
  are<bool>(peer.connected(), std::unordered_set{peer}.empty());
  for (const optional<Event>& event : {context.next_event(), context.next_event(1s)}) {
    if (!event) continue;
    are<Event::Kind>(event->kind, Event::Kind::notice, Event::Kind::lost);
    are<Peer>(event->peer);
    are<string>(event->data);
  }
  context.close();
  context.close(1s);
}

void count(const Context& context) {
  const Stats stats = context.stats();
  const Tally& tally = stats.total;
  are<Tally>(stats.by_lane.at(Lane::tcp), stats.by_peer.at("id"));
  are<u64>(tally.bytes, tally.transfers, tally.failures, tally.fallbacks);
  are<double>(tally.average_bandwidth, tally.peak_bandwidth);
  const RailTally& rail = stats.rails.at(0);
  are<string>(rail.peer, rail.near, rail.far, rail.trouble);
  are<Lane>(rail.lane);
  are<u64>(rail.bytes, rail.failures, rail.work_requests);
}

void select_and_share(Context& context, const Peer& peer, const Signal& signal) {
  const Tensor tensor{.data = nullptr,
                      .shape = Shape{4},
                      .dtype = DType::int32,
                      .strides = {4},
                      .device = Device::cpu(),
                      .read_only = true,
                      .owner = std::make_shared<int>(),
                      .current_stream = CurrentStream([](int) -> void* { return nullptr; })};
  const Region region = context.register_memory(tensor);
  are<Region>(context.register_memory(vector{tensor}), context.register_memory(tensor.data, 16),
              context.allocate({4}, DType::int8), context.allocate({4}, DType::int8, Device::cuda()));
  are<Tensor>(region.tensor());
  are<Shape>(region.shape());
  are<DType>(region.dtype());
  are<Device>(region.device());
  are<optional<Peer>>(region.peer());
  const vector<std::int64_t> list{1};
  are<View>(region.slice(0, 1, 2), region.slice(0, 1, 4, 2), region.select(0, 1), region.take(0, list),
            region.take(0, {1, 2}), region.take(0, region), region.take(0, tensor), region.permute({0}),
            region.reshape({2, -1}), region.view(DType::uint8), region.pieces(list, list));
  std::array<std::byte, 16> bytes{};
  region.read(bytes);

  const Bundle bundle({Bundle::Entry{"name", region}});
  are<View>(bundle["name"], bundle.entries()[0].second);
  are<u64>(region.nbytes(), bundle.nbytes());
  const ShareOptions options{.writable = true, .name = "name", .ttl = 1s, .after = After{}};
  are<string>(region.share(), region.share(options), bundle.share(), bundle.share(options), signal.share(),
              signal.share(options));
  const Opened opened = context.open("token");
  are<View>(opened, context.open("token", 1s), peer.open("name"), peer.open("name", 1s));
  are<Bundle>(opened);
  are<Signal>(opened, context.signal());
  are<bool>(region.writable(), bundle.contains("name"), opened.is_bundle(), opened.is_signal(),
            context.revoke("token"), context.revoke("token", 1s));
  region.close();
  region.close(1s);
  copy(tensor, tensor);
}

void move_bytes(Context& context, const View& view, const Bundle& bundle, const Signal& signal) {
  const Transfer transfer = context.copy(view, view);
  const CopyOptions options{.notice = "done",
                            .after = After{transfer, CudaEvent{.handle = nullptr}},
                            .stream = CudaStream{.handle = nullptr, .gpu = 0},
                            .signal = signal,
                            .max_sms = 4};
  const vector views{view};
  const Plan plan = context.plan(view, view);
  are<Plan>(context.plan(views, views), context.plan(bundle, bundle));
  are<Transfer>(context.copy(view, view, options), context.copy(views, views),
                context.copy(views, views, options), context.copy(bundle, bundle),
                context.copy(bundle, bundle, options), plan.start(), plan.start(options));
  transfer.wait();
  transfer.wait(1s);
  transfer.on_done([] {});
  const Route route = transfer.route();
  are<bool>(transfer.done(), transfer.captured(), transfer.cancel(), transfer.cancel(1s), route.fallback);
  are<std::exception_ptr>(transfer.error());
  are<Lane>(transfer.lane(), plan.lane(), route.lane);
  are<string>(plan.route().method, route.reasons.at(0));
  are<u64>(transfer.nbytes(), transfer.nbytes_done(), plan.nbytes());
}

void talk(const Peer& peer, const View& view, const Tensor& tensor, const Signal& signal) {
  const MessageOptions options{.tag = 1, .after = After{}, .stream = CudaStream{}, .max_sms = 4};
  const Ordering ordering{.after = {}, .stream = CudaStream{}};
  are<Transfer>(peer.send(view), peer.send(view, options), peer.send(tensor), peer.send(tensor, options),
                peer.recv(view), peer.recv(view, options), peer.recv(tensor), peer.recv(tensor, options),
                peer.notify("data"), peer.notify("data", ordering));
  peer.flush();
  peer.flush(1s);

  are<Transfer>(signal.post(), signal.post(2), signal.post(2, ordering), signal.when(1),
                signal.when(1, CudaStream{}), signal.next(), signal.next(CudaStream{}));
  are<optional<Peer>>(signal.peer());
  are<u64>(signal.value());
  are<DeviceSignal>(signal.device_handle());
  signal.wait(1);
  signal.wait(1, 1s);

  Channel channel = peer.channel(view);
  channel = peer.channel(view, ChannelOptions{.tag = 1, .proxy = true});
  are<DeviceChannel>(channel.device_handle(), channel.device_handle(1s));
  are<Route>(channel.route(), channel.route(1s));
  are<std::exception_ptr>(channel.error());
  channel.close();
  channel.close(1s);
}

void be_a_plugin(const Context& context, const Peer& peer) {
  const NetworkPort port{.lane = Lane::rdma, .name = "mlx5_0", .pci_path = "", .mbit_per_s = 0};
  are<vector<NetworkPort>>(network_ports(), network_ports(Options{}), network_ports(context));
  are<optional<string>>(gpudirect_obstacle(context, port), gpudirect_obstacle(context, port, 0),
                        connection_loss(peer));
  std::array<std::byte, 64> packed{};
  pack_address(context.address(), packed);
  are<string>(unpack_address(packed));
}

void join_gpus() {
  const Routing routing{.prefer_nvlink = true,
                        .max_peer_class = LinkClass::pxb,
                        .min_peer_size = 1,
                        .peer_mode = PeerMode::read,
                        .relays = vector{1},
                        .trial_timeout = 1s};
  are<Routing>(with_defaults(routing));
  are<PeerMode>(PeerMode::automatic, PeerMode::write, parse_peer_mode("auto"));
  are<bool>(can_access_peer(0, 1), peer_access_enabled(0, 1), peer_access_enabled());
  are<int>(enable_peer_access());
  enable_peer_access(0, 1);
  disable_peer_access(0, 1);
  disable_peer_access(0, 1, 1s);
  disable_peer_access();
  disable_peer_access(1s);
  clear_cache();

  using enum PeerTrial::Outcome;
  are<PeerTrial::Outcome>(try_peer_access(0, 1).outcome, passed, unsupported, corrupted, stalled, failed);
  are<string>(try_peer_access(0, 1, 1s).detail);
  are<string_view>(to_string(passed), to_string(PeerMode::read));
  are<Measurement>(
      measure_bandwidth(0, 1),
      measure_bandwidth(0, 1, MeasureOptions{.size = 8, .repeats = 1, .both_ways = true, .routing = {}}));
}

void read_a_machine() {
  const vector<std::filesystem::path> paths{"file"};
  const vector dumps{Topology::Dump{.text = "text", .name = "name"}};
  Topology machine = Topology::discover();
  are<Topology>(Topology(), Topology::load("file"), Topology::load(paths), Topology::parse("text"),
                Topology::parse(dumps));
  machine.record(
      {.src = "0", .dst = "1", .route = RouteKind::direct, .both_ways = true, .nbytes = 8, .gb_per_s = 1});
  machine.save("file");
  are<string>(machine.to_json(), machine.notes().at(0));
  are<Measurement>(machine.measurements().at(0));
  are<PciDevice>(machine.device("0"), machine.unidentified().at(0), machine.gpus().at(0),
                 machine.nics().at(0), machine.switches().at(0));
  are<NumaNode>(machine.numa_nodes().at(0));
  are<const Gpu*>(machine.find_gpu("0"));
  are<const Nic*>(machine.find_nic("NIC0"));
  are<Link>(machine.link("0", "1"));
  are<optional<Bandwidth>>(machine.host_bandwidth("0"));
  are<optional<double>>(machine.nvlink_gb_per_s("0"));
  are<GpuRoute>(machine.route("0", "1"), machine.route("0", "1", 8),
                machine.route("0", "1", 8, Routing{}, 4));
  are<optional<WidestPath>>(machine.widest_path("0", "1"), machine.widest_path("0", "1", Routing{}));
  are<optional<NearestNic>>(machine.nearest_nic("0"));
}

void read_devices(const Gpu& gpu, const Nic& nic, const Switch& bridge, const NumaNode& node) {
  const NvLink& link = gpu.nvlinks.at(0);
  const NvLinkDomain domain{.cluster = "id", .clique = 1};
  are<string>(gpu.id, gpu.name, gpu.bus_id, gpu.parent, gpu.uuid, gpu.cpus, nic.interface, node.cpus,
              link.far_bus_id);
  are<optional<int>>(gpu.numa_node, gpu.cuda_index, gpu.pcie.generation, gpu.pcie.width,
                     gpu.pcie.max_generation, gpu.pcie.max_width, node.package);
  are<optional<double>>(gpu.pcie.gb_per_s, gpu.c2c_gb_per_s, nic.gb_per_s, link.gb_per_s);
  are<optional<u64>>(gpu.memory_bytes, node.memory_bytes);
  are<optional<bool>>(gpu.unified_addressing, gpu.mig, nic.rdma, nic.gpudirect, link.active);
  are<bool>(gpu.nvlinks_down, gpu.nvlink_domain == domain,
            gpu.compute_capability == ComputeCapability{.major = 9, .minor = 0});
  are<int>(node.index, link.index);
  are<u64>(link.errors.at("crc"));
  are<NvLink::End>(link.far_end, NvLink::End::unknown, NvLink::End::gpu, NvLink::End::nvswitch,
                   NvLink::End::cpu);
  are<Switch::Kind>(bridge.kind, Switch::Kind::host_bridge, Switch::Kind::pcie, Switch::Kind::nvswitch);
  are<string_view>(to_string(link.far_end), to_string(bridge.kind));
}

void read_links(const Link& link) {
  using enum PeerStatus;
  are<LinkClass>(link.link_class, link.pcie_class, LinkClass::self, LinkClass::nvlink, LinkClass::nvswitch,
                 LinkClass::pix, LinkClass::pxb, LinkClass::phb, LinkClass::node, LinkClass::sys,
                 LinkClass::unknown, parse_link_class("PIX"), parse_peer_class("none"));
  are<PeerStatus>(link.peer_access, link.peer_read, link.peer_write, link.peer_atomics, link.peer_nvlink,
                  link.peer_pcie, unknown, ok, chipset_not_supported, gpu_not_supported,
                  topology_not_supported, disabled_by_registry, not_supported);
  are<optional<Bandwidth>>(link.bandwidth, link.staged_bandwidth,
                           Bandwidth{.gb_per_s = 1, .source = Bandwidth::Source::measured, .basis = ""});
  are<int>(link.nvlinks);
  are<bool>(is_nvlink(link.link_class));
  are<string>(to_string(link));
  are<string_view>(to_string(link.link_class), to_string(ok), to_string(Bandwidth::Source::estimated),
                   to_string(Bandwidth::Source::assumed));
}

void read_routes(const GpuRoute& route, const WidestPath& path, const NearestNic& nearest) {
  const RouteStep& step = route.steps.at(0);
  are<RouteKind>(route.kind, RouteKind::relay, RouteKind::staged);
  are<GpuRoute::Engine>(route.engine, GpuRoute::Engine::copy_engine, GpuRoute::Engine::kernel);
  are<string>(route.method, to_string(route), step.src, step.dst, step.link, step.mover, nearest.nic);
  are<vector<string>>(route.hops, route.reasons, path.hops, nearest.reasons);
  are<optional<Bandwidth>>(route.bandwidth, path.bandwidth, nearest.bandwidth);
  are<optional<double>>(route.seconds);
  are<LinkClass>(nearest.link_class);
  are<string_view>(to_string(route.kind), to_string(route.engine));
}

}  // namespace release_0_1
