#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "peerlane/error.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

void wait(const Transfer& transfer, TimeoutArgument timeout) {
  wait_interruptibly<Timeout>(timeout, [&](Seconds slice) { transfer.wait(slice); });
}

bool done(const Transfer& transfer) {
  const bool result = transfer.done();
  drain_queue();
  return result;
}

bool cancel(const Transfer& transfer, TimeoutArgument timeout) {
  return wait_interruptibly<StillInUse>(timeout, [&](Seconds slice) { return transfer.cancel(slice); });
}

nb::object error(const Transfer& transfer) { return to_python(transfer.error()); }

nb::object await(nb::handle_t<Transfer> transfer) { return awaiting("wait")(transfer).attr("__await__")(); }

nb::str transfer_repr(const Transfer& transfer) {
  const char* state = transfer.captured() ? "captured" : "running";
  if (transfer.done()) state = transfer.error() ? "failed" : "done";
  return nb::str("<peerlane.Transfer {} lane={!r} nbytes={}>")
      .format(state, to_string(transfer.lane()), transfer.nbytes());
}

Transfer start(const Plan& plan, nb::handle notice, nb::handle stream, nb::handle after, nb::handle signal,
               nb::handle max_sms) {
  const CopyOptions options = to_copy_options(notice, stream, after, signal, max_sms);
  return without_gil([&] { return plan.start(options); });
}

template <class Copy>
nb::class_<Copy> bind_routed(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<Copy>(module, name, nb::is_final(), nb::is_weak_referenceable(), doc)
      .def_prop_ro(
          "lane", [](const Copy& copy) { return to_string(copy.lane()); },
          "The lane that carries the most bytes.")
      .def_prop_ro("route", &Copy::route, "The path, and why it is no faster one.")
      .def_prop_ro("nbytes", &Copy::nbytes);
}

}  // namespace

void bind_transfers(nb::module_& module) {
  nb::class_<Route>(module, "Route", nb::is_final(), "The path that a transfer takes, and why no faster one.")
      .def_prop_ro("lane", [](const Route& route) { return to_string(route.lane); })
      .def_ro("method", &Route::method, "What moves the bytes.")
      .def_ro("fallback", &Route::fallback, "True if a faster path should have worked.")
      .def_ro("reasons", &Route::reasons, "For each faster path that was ruled out, the cause and any cure.")
      .def("__str__", [](const Route& route) { return to_string(route); })
      .def("__repr__", [](const Route& route) { return "<peerlane.Route " + to_string(route) + ">"; });

  bind_routed<Transfer>(module, "Transfer", "Work in flight. Dropped, it finishes, and logs a failure.")
      .def("wait", wait, "timeout"_a = nb::none(),
           "Blocks until every byte has landed. Raises the transfer's error, or Timeout and leaves it "
           "running.")
      .def("__await__", await, "Like wait, in an asyncio task. Cancelling the task leaves it running.")
      .def("done", done, "True once it has succeeded or failed, and so touches near memory no more.")
      .def("cancel", cancel, "timeout"_a = nb::none(),
           "Stops it, blocks until it is done, and returns whether it ended as Cancelled.")
      .def_prop_ro("error", error, "What wait would raise: None while it runs, and after success.")
      .def_prop_ro("nbytes_done", &Transfer::nbytes_done, "How many bytes have landed so far.")
      .def_prop_ro("captured", &Transfer::captured,
                   "True if it went into a CUDA graph. It is then done only once the graph is destroyed.")
      .def("__repr__", transfer_repr);

  bind_routed<Plan>(module, "Plan",
                    "A copy that has been checked and prepared. It keeps its near memory alive.")
      .def("start", start, "notice"_a = nb::none(), "stream"_a = nb::none(), "after"_a = nb::none(),
           nb::kw_only(), "signal"_a = nb::none(), "max_sms"_a = nb::none(),
           "Like Context.copy. Raises Revoked if near memory was closed or replaced.")
      .def("__repr__", [](const Plan& plan) {
        return nb::str("<peerlane.Plan lane={!r} nbytes={}>").format(to_string(plan.lane()), plan.nbytes());
      });
}

}  // namespace peerlane::python
