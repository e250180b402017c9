#include "arguments.hpp"
#include "bindings.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

nb::object open(const Peer& peer, std::string_view name, TimeoutArgument timeout) {
  return to_python(
      wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return peer.open(name, slice); }));
}

const char* kind(const Event& event) { return event.kind == Event::Kind::notice ? "notice" : "lost"; }

nb::bytes data(const Event& event) { return nb::bytes(event.data.data(), event.data.size()); }

/// A notice may carry a token, so only its size is shown.
nb::str event_repr(const Event& event) {
  if (event.kind == Event::Kind::lost) {
    return nb::str("<peerlane.Event lost peer={} {!r}>").format(event.peer.id(), data(event));
  }
  return nb::str("<peerlane.Event notice peer={} of {} bytes>").format(event.peer.id(), event.data.size());
}

}  // namespace

void bind_peers(nb::module_& module) {
  nb::class_<Peer>(module, "Peer", nb::is_final(), "Another context. A restarted process is a new peer.")
      .def_prop_ro("id", &Peer::id, "Names the far context in logs, errors and stats. It is no secret.")
      .def_prop_ro("connected", &Peer::connected)
      .def("open", open, "name"_a, "timeout"_a = nb::none(),
           "The View or Bundle that the peer shares under name. Blocks until it does.")
      .def(
          "__eq__", [](const Peer& a, const Peer& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Peer& peer) { return std::hash<Peer>{}(peer); })
      .def("__repr__", [](const Peer& peer) {
        return "<peerlane.Peer " + peer.id() + (peer.connected() ? " connected>" : " lost>");
      });

  nb::class_<Event>(module, "Event", nb::is_final(), "A notice from a peer, or the loss of one.")
      .def_prop_ro("kind", kind, "'notice' or 'lost'.")
      .def_prop_ro("peer", [](const Event& event) { return event.peer; })
      .def_prop_ro("data", data, "The notice, or why the peer was lost.")
      .def("__repr__", event_repr);
}

}  // namespace peerlane::python
