#include <cstdint>

#include "arguments.hpp"
#include "bindings.hpp"
#include "gpu_arguments.hpp"
#include "operands.hpp"
#include "owned_context.hpp"
#include "peerlane/error.hpp"
#include "records.hpp"
#include "subscript.hpp"
#include "tensors.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

void construct(OwnedContext* self, nb::handle listen, nb::handle lanes, nb::handle strict,
               nb::handle peer_timeout, nb::handle threads, nb::handle encrypt, nb::handle routing,
               nb::handle advertise, nb::handle nics, nb::handle gid_index) {
  new (self) OwnedContext({.listen = to_option<std::string>(listen, "listen"),
                           .lanes = to_lanes(lanes),
                           .strict = to_option<bool>(strict, "strict"),
                           .peer_timeout = TimeLimit(to_option<double>(peer_timeout, "peer_timeout")),
                           .threads = to_option<int>(threads, "threads"),
                           .routing = to_routing(routing),
                           .advertise = to_option<std::string>(advertise, "advertise"),
                           .encrypt = to_option<bool>(encrypt, "encrypt"),
                           .nics = to_nics(nics),
                           .gid_index = to_option<int>(gid_index, "gid_index")});
}

Peer connect(OwnedContext& self, nb::handle address, nb::handle lanes, TimeoutArgument timeout) {
  const std::string text = to_text(address, "an address");
  const auto allowed = to_lanes(lanes);
  return wait_interruptibly<Timeout>(
      timeout, [&](Seconds slice) { return self->connect(text, {.lanes = allowed, .timeout = slice}); });
}

Peer accept(OwnedContext& self, TimeoutArgument timeout) {
  return wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return self->accept(slice); });
}

std::optional<Event> next_event(OwnedContext& self, TimeoutArgument timeout) {
  for (Slices slices(timeout);;) {
    auto event = without_gil([&] { return self->next_event(slices.current()); });
    if (event || !slices.advance()) return event;
  }
}

nb::dict to_dict(const Tally& tally) {
  nb::dict dict;
  dict["bytes"] = tally.bytes;
  dict["transfers"] = tally.transfers;
  dict["failures"] = tally.failures;
  dict["fallbacks"] = tally.fallbacks;
  dict["average_bandwidth"] = tally.average_bandwidth;
  dict["peak_bandwidth"] = tally.peak_bandwidth;
  return dict;
}

nb::dict to_dict(const RailTally& rail) {
  nb::dict dict;
  dict["peer"] = rail.peer;
  dict["lane"] = to_string(rail.lane);
  dict["near"] = field_to_python(rail.near);
  dict["far"] = field_to_python(rail.far);
  dict["trouble"] = field_to_python(rail.trouble);
  dict["bytes"] = rail.bytes;
  dict["failures"] = rail.failures;
  dict["work_requests"] = rail.work_requests;
  return dict;
}

nb::dict stats(OwnedContext& self) {
  const Stats stats = without_gil([&] { return self->stats(); });
  nb::dict by_lane;
  for (const auto& [lane, tally] : stats.by_lane) by_lane[nb::cast(to_string(lane))] = to_dict(tally);
  nb::dict by_peer;
  for (const auto& [peer, tally] : stats.by_peer) by_peer[nb::cast(peer)] = to_dict(tally);
  nb::list rails;
  for (const RailTally& rail : stats.rails) rails.append(to_dict(rail));
  nb::dict dict;
  dict["total"] = to_dict(stats.total);
  dict["by_lane"] = by_lane;
  dict["by_peer"] = by_peer;
  dict["rails"] = rails;
  return dict;
}

Region register_pointer(Context& context, nb::handle pointer, nb::handle size) {
  std::uintptr_t address = 0;
  std::size_t bytes = 0;
  if (!nb::try_cast(pointer, address) || !nb::try_cast(size, bytes)) {
    throw nb::type_error("a pointer and a size go together, and both are integers of zero or more");
  }
  return without_gil([&] { return context.register_memory(reinterpret_cast<void*>(address), bytes); });
}

nb::object register_memory(OwnedContext& self, nb::handle x, nb::handle size) {
  if (is_collection(x, "Mapping") && size.is_none()) return nb::cast(to_bundle(*self, x));
  const bool is_pointer = nb::isinstance<nb::int_>(x) || !size.is_none();
  return nb::cast(
      BoundRegion(is_pointer ? register_pointer(*self, x, size) : to_region(*self, x), self.peer_timeout()));
}

BoundRegion allocate(OwnedContext& self, nb::handle shape, nb::handle dtype, nb::handle device) {
  const Shape extents = to_integers(shape);
  const DType type = to_dtype(dtype);
  const Device place = to_device(device);
  return {without_gil([&] { return self->allocate(extents, type, place); }), self.peer_timeout()};
}

nb::object open(OwnedContext& self, nb::handle token, TimeoutArgument timeout) {
  const std::string text = to_text(token, "a token");
  return to_python(
      wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return self->open(text, slice); }));
}

bool revoke(OwnedContext& self, nb::handle token, TimeoutArgument timeout) {
  const std::string text = to_text(token, "a token or a name");
  int attempts = 0;
  return wait_interruptibly<StillInUse>(timeout.value_or(self.peer_timeout().count()), [&](Seconds slice) {
    // The share may have drained between two slices.
    ++attempts;
    return self->revoke(text, slice) || attempts > 1;
  });
}

Transfer start_copy(OwnedContext& self, nb::handle dst, nb::handle src, nb::handle notice, nb::handle stream,
                    nb::handle after, nb::handle signal, nb::handle max_sms) {
  const CopyOptions options = to_copy_options(notice, stream, after, signal, max_sms);
  const Operands operands = to_operands(*self, dst, src, options.stream);
  const ReleasedGil released;
  return std::visit([&](const auto& sides) { return self->copy(sides.dst, sides.src, options); }, operands);
}

Plan plan(OwnedContext& self, nb::handle dst, nb::handle src) {
  const Operands operands = to_operands(*self, dst, src);
  const ReleasedGil released;
  return std::visit([&](const auto& sides) { return self->plan(sides.dst, sides.src); }, operands);
}

void copy_tensors(nb::handle dst, nb::handle src) {
  const Tensor to = to_tensor(dst);
  const Tensor from = to_tensor(src);
  without_gil([&] { copy(to, from); });
}

nb::str repr(const OwnedContext& self) {
  if (self.closed()) return nb::str("<peerlane.Context closed>");
  nb::list lanes;
  for (const Lane lane : self->options().lanes.value()) lanes.append(to_string(lane));
  return nb::str("<peerlane.Context listen={!r} lanes={}>").format(self->options().listen, lanes);
}

}  // namespace

void bind_context(nb::module_& module) {
  const auto timeout = "timeout"_a = nb::none();
  const auto lanes = "lanes"_a = nb::none();

  nb::class_<OwnedContext>(module, "Context", nb::is_final(), nb::is_weak_referenceable(),
                           "Owns threads, connections and shares. Any thread may call it.")
      .def("__init__", construct, "listen"_a = nb::none(), lanes, "strict"_a = nb::none(),
           "peer_timeout"_a = nb::none(), "threads"_a = nb::none(), "encrypt"_a = nb::none(),
           "routing"_a = nb::none(), nb::kw_only(), "advertise"_a = nb::none(), "nics"_a = nb::none(),
           "gid_index"_a = nb::none(),
           "An option left as None is read from PEERLANE_<OPTION>, and otherwise takes its default.")
      .def("close", &OwnedContext::close, timeout,
           "Cancels transfers, revokes every share and drops the peers. After StillInUse it can be repeated.")
      .def("__enter__", [](nb::handle_t<OwnedContext> self) { return nb::borrow(self); })
      .def("__exit__", [](OwnedContext& self, const nb::args&) { self.close({}); })
      .def("__repr__", repr)
      .def_prop_ro(
          "address", [](OwnedContext& self) { return self->address(); },
          "A secret that lets its holder connect, and open shares by name.")
      .def("connect", connect, "address"_a.none(), lanes, timeout,
           "Blocks until connected to the context at address.")
      .def("accept", accept, timeout, "Blocks until a peer has connected by this context's address.")
      .def("next_event", next_event, timeout,
           "Blocks until there is an event, or returns None after timeout.")
      .def(
          "next_event_async", [](nb::handle_t<OwnedContext> self) { return awaiting("next_event")(self); },
          "Awaits the next event, in an asyncio task. Cancelling the task loses no event.")
      .def(
          "events", [](nb::handle_t<OwnedContext> self) { return awaiting("events")(self); },
          "For async for: the events as they come, until the context is closed.")
      .def(
          "fileno", [](OwnedContext& self) { return self->fileno(); },
          "A descriptor that is readable while an event waits. Do not read or close it.")
      .def("stats", stats, "Counts the finished transfers of this context: in total, by lane, peer and rail.")
      .def("register_memory", register_memory, "x"_a, "size"_a = nb::none(),
           "A Region for a tensor, a list of tensors, or a pointer and a size; a Bundle for a dict.\n"
           "Copies nothing, and keeps the tensors alive.")
      .def("allocate", allocate, "shape"_a, "dtype"_a, "device"_a = "cpu",
           "Zeroed memory that peers on this machine can map. It exports DLPack.")
      .def(
          "signal", [](OwnedContext& self) { return without_gil([&] { return self->signal(); }); },
          "A new counter, at zero.")
      .def("open", open, "token"_a.none(), timeout,
           "The far View, Bundle or Signal of a token.\n"
           "Connects if need be, and blocks until the share has taken effect.")
      .def("revoke", revoke, "token"_a.none(), timeout,
           "Ends a share, given its token or name, and blocks until no peer touches the memory through it.\n"
           "Returns False if there was nothing left to end. After StillInUse it can be repeated.")
      .def("copy", start_copy, "dst"_a, "src"_a, "notice"_a = nb::none(), "stream"_a = nb::none(),
           "after"_a = nb::none(), nb::kw_only(), "signal"_a = nb::none(), "max_sms"_a = nb::none(),
           "Starts a get, a put or a local copy between two views, lists or bundles.\n"
           "By default it follows the work queued on the current stream of each near GPU tensor.\n"
           "With stream, it follows that stream's earlier work instead, and holds up its later work.")
      .def("plan", plan, "dst"_a, "src"_a,
           "The same copy, checked and prepared once, to be started many times.");

  module.def("copy", copy_tensors, "dst"_a, "src"_a,
             "Copies between two plain tensors of this process. Blocks.");
}

}  // namespace peerlane::python
