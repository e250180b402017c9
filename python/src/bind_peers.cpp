#include "arguments.hpp"
#include "bindings.hpp"
#include "owned_channel.hpp"
#include "owned_context.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer.hpp"
#include "tensors.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

nb::object open(const Peer& peer, nb::handle name, TimeoutArgument timeout) {
  const std::string text = to_text(name, "a name");
  return to_python(
      wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return peer.open(text, slice); }));
}

enum class Direction { send, recv };

template <Direction direction>
Transfer start_message(const Peer& peer, nb::handle x, nb::handle tag, nb::handle stream, nb::handle after,
                       nb::handle max_sms) {
  const MessageOptions options{.tag = to_tag(tag),
                               .after = to_after(after),
                               .stream = to_stream(stream),
                               .max_sms = to_max_sms(max_sms)};
  const auto start = [&](const auto& memory) {
    const ReleasedGil released;
    return direction == Direction::send ? peer.send(memory, options) : peer.recv(memory, options);
  };
  if (nb::isinstance<View>(x)) return start(nb::cast<const View&>(x));
  if (nb::isinstance<Bundle>(x))
    throw nb::type_error("a message is one view or tensor: pass a bundle's views one by one");
  return start(to_tensor(x, options.stream));
}

Transfer notify(const Peer& peer, nb::handle data, nb::handle after, nb::handle stream) {
  std::string notice = to_bytes(data, "a notice");
  const Ordering ordering = to_ordering(after, stream);
  return without_gil([&] { return peer.notify(std::move(notice), ordering); });
}

void flush(const Peer& peer, TimeoutArgument timeout) {
  wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { peer.flush(slice); });
}

OwnedChannel channel(const Peer& peer, nb::handle memory, nb::handle tag, bool proxy) {
  if (!nb::isinstance<View>(memory)) {
    nb::raise_type_error("a channel's memory must be a view, not %s: use ctx.register_memory(tensor)",
                         class_name(memory).c_str());
  }
  const auto& view = nb::cast<const View&>(memory);
  const ChannelOptions options{.tag = to_tag(tag), .proxy = proxy};
  const Seconds patience = OwnedContext::longest_peer_timeout();
  return {without_gil([&] { return peer.channel(view, options); }), patience};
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
  const auto tag = "tag"_a = 0;
  const auto stream = "stream"_a = nb::none();
  const auto after = "after"_a = nb::none();
  const auto max_sms = "max_sms"_a = nb::none();

  nb::class_<Peer>(module, "Peer", nb::is_final(), "Another context. A restarted process is a new peer.")
      .def_prop_ro("id", &Peer::id, "Names the far context in logs, errors and stats. It is no secret.")
      .def_prop_ro("connected", &Peer::connected)
      .def("open", open, "name"_a.none(), "timeout"_a = nb::none(),
           "The View, Bundle or Signal that the peer shares under name. Blocks until it does.")
      .def("send", start_message<Direction::send>, "x"_a.none(), tag, stream, after, nb::kw_only(), max_sms,
           "Starts sending the bytes of a near view or a tensor. Each tag is first in, first out.")
      .def("recv", start_message<Direction::recv>, "x"_a.none(), tag, stream, after, nb::kw_only(), max_sms,
           "Starts receiving the tag's next message into the first bytes of a near view or a tensor.")
      .def("notify", notify, "data"_a.none(), after, nb::kw_only(), stream,
           "Gives the peer a notice, of at most 64 KiB.")
      .def("flush", flush, "timeout"_a = nb::none(),
           "Blocks until the copies, sends, notices and posts started towards the peer have arrived.")
      .def("channel", channel, "memory"_a.none(), tag, nb::kw_only(), "proxy"_a = false,
           "One end of a link between kernels, on a contiguous view of near GPU memory.\n"
           "The peer makes the other end with the same tag.")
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
