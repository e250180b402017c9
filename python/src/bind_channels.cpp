#include "arguments.hpp"
#include "bindings.hpp"
#include "owned_channel.hpp"
#include "peerlane/error.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

nb::object device_handle(const OwnedChannel& self, TimeoutArgument timeout) {
  return to_kernel_argument(
      wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return self->device_handle(slice); }),
      nb::find(self));
}

Route route(const OwnedChannel& self, TimeoutArgument timeout) {
  return wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { return self->route(slice); });
}

nb::object error(const OwnedChannel& self) {
  return to_python(without_gil([&] { return self->error(); }));
}

void close(const OwnedChannel& self, TimeoutArgument timeout) {
  wait_interruptibly<StillInUse>(timeout.value_or(self.patience().count()),
                                 [&](Seconds slice) { self->close(slice); });
}

}  // namespace

void bind_channels(nb::module_& module) {
  const auto timeout = "timeout"_a = nb::none();

  nb::class_<OwnedChannel>(module, "Channel", nb::is_final(), nb::is_weak_referenceable(),
                           "One end of a link over which kernels put, get, signal and wait.")
      .def("device_handle", device_handle, timeout,
           "A peerlane::DeviceChannel for a kernel to take by value, as a NumPy array of one structure.\n"
           "Blocks until the far end has been made.")
      .def("route", route, timeout, "How this end's puts travel. Blocks until the far end has been made.")
      .def_prop_ro("error", error,
                   "Why a kernel's call has failed, or what broke it. None while there is no cause.")
      .def("close", close, timeout,
           "Finishes what kernels have asked for, and makes the waits of both ends give up.\n"
           "After StillInUse it can be repeated.")
      .def("__enter__", [](nb::handle_t<OwnedChannel> self) { return nb::borrow(self); })
      .def("__exit__", [](const OwnedChannel& self, const nb::args&) { close(self, {}); });
}

}  // namespace peerlane::python
