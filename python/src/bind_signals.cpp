#include <cstdint>

#include "arguments.hpp"
#include "bindings.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

std::uint64_t to_count(nb::handle number) {
  const nb::object integer = nb::steal(PyNumber_Index(number.ptr()));
  if (!integer.is_valid()) throw nb::python_error();
  std::uint64_t count = 0;
  if (!nb::try_cast(integer, count))
    throw nb::value_error("a signal's counts are not negative, and fit 64 bits");
  return count;
}

Transfer post(const Signal& signal, nb::handle count, nb::handle stream, nb::handle after) {
  const std::uint64_t amount = to_count(count);
  const Ordering ordering = to_ordering(after, stream);
  return without_gil([&] { return signal.post(amount, ordering); });
}

void wait(const Signal& signal, nb::handle value, TimeoutArgument timeout) {
  const std::uint64_t goal = to_count(value);
  wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { signal.wait(goal, slice); });
}

Transfer when(const Signal& signal, nb::handle value, nb::handle stream) {
  const std::uint64_t goal = to_count(value);
  const auto held = to_stream(stream);
  return without_gil([&] { return signal.when(goal, held); });
}

Transfer next(const Signal& signal, nb::handle stream) {
  const auto held = to_stream(stream);
  return without_gil([&] { return signal.next(held); });
}

std::string share(const Signal& signal, nb::handle name, nb::handle ttl, nb::handle after) {
  const ShareOptions options = to_share_options(true, name, ttl, after);
  return without_gil([&] { return signal.share(options); });
}

nb::object device_handle(const Signal& signal) {
  return to_kernel_argument(without_gil([&] { return signal.device_handle(); }), nb::find(signal));
}

std::string repr(const Signal& signal) {
  const auto peer = signal.peer();
  return "<peerlane.Signal " + (peer ? "peer=" + peer->id() : "value=" + std::to_string(signal.value())) +
         ">";
}

}  // namespace

void bind_signals(nb::module_& module) {
  const auto stream = "stream"_a = nb::none();
  const auto after = "after"_a = nb::none();

  nb::class_<Signal>(module, "Signal", nb::is_final(), nb::is_weak_referenceable(),
                     "A counter that only grows. Peers may raise it; only its owner reads it and waits.")
      .def_prop_ro("peer", &Signal::peer, "The owner of a far signal; None for a near one.")
      .def_prop_ro("value", &Signal::value)
      .def("post", post, "count"_a = 1, nb::kw_only(), stream, after,
           "Raises it by count: at once, or after the stream's earlier work and after.")
      .def("wait", wait, "value"_a, "timeout"_a = nb::none(), "Blocks until it has reached value.")
      .def("when", when, "value"_a, stream,
           "A Transfer that is done once it has reached value, and holds the stream until then.")
      .def("next", next, stream,
           "Like when, for 1, then 2, and so on. Each replay of a graph counts as a call.")
      .def("share", share, nb::kw_only(), "name"_a = nb::none(), "ttl"_a = nb::none(), after,
           "A secret token that lets peers raise it, until revoke or ttl.")
      .def("device_handle", device_handle,
           "A peerlane::DeviceSignal for a kernel to take by value, as a NumPy array of one structure.")
      .def("__repr__", repr);
}

}  // namespace peerlane::python
