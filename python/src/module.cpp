#include "arguments.hpp"
#include "bindings.hpp"
#include "owned_context.hpp"
#include "peerlane/error.hpp"
#include "peerlane/log.hpp"

namespace peerlane::python {
namespace {

template <class Exception>
nb::object bind_error(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  nb::object type = nb::exception<Exception>(module, name, base);
  type.attr("__doc__") = doc;
  return type;
}

void bind_errors(nb::module_& module) {
  const nb::object base = bind_error<Error>(module, "Error", PyExc_Exception,
                                            "Base of everything that can go wrong at run time.");
  bind_error<PeerLost>(module, "PeerLost", base,
                       "The peer exited, closed, fell silent or cannot be reached.");
  bind_error<Timeout>(module, "Timeout", base,
                      "The work goes on, and repeating the call waits for it again.");
  bind_error<Cancelled>(module, "Cancelled", base, "The transfer was cancelled, or its context was closed.");
  bind_error<Revoked>(module, "Revoked", base, "The share has ended, or the memory was closed or replaced.");
  bind_error<StillInUse>(module, "StillInUse", base,
                         "Somebody may still touch the memory, so it stays alive.");
  bind_error<AccessDenied>(module, "AccessDenied", base,
                           "The secret is wrong, or the share does not allow that.");
  bind_error<Unsupported>(module, "Unsupported", base, "No lane, driver or protocol version can do that.");
  const nb::tuple bases = nb::make_tuple(base, nb::handle(PyExc_FileNotFoundError));
  module.attr("_FileNotFound") =
      nb::steal(PyErr_NewException("peerlane._core._FileNotFound", bases.ptr(), nullptr));
}

void shut_down() {
  // What fails from here on fails because of the exit, as when one context loses another of this process.
  set_log_handler([](LogLevel, std::string_view) {});
  OwnedContext::close_all();
  close_queue();
}

void bind(nb::module_& module) {
  // Objects that a program still holds when it exits are not worth a warning.
  nb::set_leak_warnings(false);

  // Types take their module's name, and users know them by the package's.
  const nb::object own_name = module.attr("__name__");
  module.attr("__name__") = "peerlane";
  bind_errors(module);
  bind_transfers(module);
  bind_signals(module);
  bind_channels(module);
  bind_peers(module);
  bind_views(module);
  bind_hardware(module);
  bind_peer_access(module);
  bind_topology(module);
  bind_context(module);
  bind_doorbell(module);
  module.def(
      "gpu_count", [] { return without_gil(gpu_count); },
      "The GPUs that this build can use here: 0 without a driver, or if built without nvcc.");
  module.attr("__version__") = version();
  module.attr("__name__") = own_name;

  open_queue();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(shut_down));
}

}  // namespace
}  // namespace peerlane::python

NB_MODULE(_core, module) { peerlane::python::bind(module); }
