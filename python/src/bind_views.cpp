#include <algorithm>
#include <limits>

#include "arguments.hpp"
#include "bindings.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer.hpp"
#include "subscript.hpp"
#include "tensors.hpp"
#include "waiting.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

/// Takes both `f(2, 3)` and `f((2, 3))`.
std::vector<std::int64_t> spread_integers(const nb::args& arguments) {
  return to_integers(arguments.size() == 1 ? nb::handle(arguments[0]) : nb::handle(arguments));
}

View permute(const View& view, const nb::args& arguments) {
  using Limits = std::numeric_limits<int>;
  std::vector<int> axes;
  for (const std::int64_t axis : spread_integers(arguments)) {
    axes.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, Limits::min(), Limits::max())));
  }
  return view.permute(axes);
}

View pieces(const View& view, nb::handle offsets, nb::handle lengths) {
  return view.pieces(to_integers(offsets), to_integers(lengths));
}

nb::object to_numpy(const View& view) {
  nb::object array = frameworks("empty_array")(to_python(view.shape()), to_string(view.dtype()));
  auto* const data = static_cast<std::byte*>(to_tensor(array).data);
  without_gil([&] { view.read({data, view.nbytes()}); });
  return array;
}

nb::str view_repr(nb::handle_t<View> self) {
  const auto& view = nb::cast<const View&>(self);
  const auto peer = view.peer();
  return nb::str("<{} shape={} dtype={} device={}{}{}>")
      .format(class_name(self), to_python(view.shape()), to_string(view.dtype()), to_string(view.device()),
              peer ? " peer=" + peer->id() : "", view.writable() ? "" : " read-only");
}

template <class Shared>
void def_share(nb::class_<Shared>& type) {
  const auto share = [](const Shared& shared, nb::handle writable, nb::handle name, nb::handle ttl,
                        nb::handle after) {
    const ShareOptions options =
        to_share_options(to_option<bool>(writable, "writable").value_or(false), name, ttl, after);
    return without_gil([&] { return shared.share(options); });
  };
  type.def("share", share, "writable"_a = false, "name"_a = nb::none(), "ttl"_a = nb::none(),
           "after"_a = nb::none(),
           "A secret token that opens just this, and keeps its memory alive until revoke, ttl or close.\n"
           "By default it takes effect after the work queued on the current stream of each GPU tensor.");
}

void bind_view(nb::module_& module) {
  nb::class_<View> type(module, "View", nb::is_weak_referenceable(),
                        "A selection of near or far memory. Only numpy() touches the data.");
  type.def_prop_ro("shape", [](const View& view) { return to_python(view.shape()); })
      .def_prop_ro("dtype", [](const View& view) { return to_string(view.dtype()); })
      .def_prop_ro("device", [](const View& view) { return to_string(view.device()); })
      .def_prop_ro("nbytes", &View::nbytes)
      .def_prop_ro("writable", &View::writable)
      .def_prop_ro("peer", &View::peer, "The owner of a far view; None for a near one.")
      .def("__getitem__", subscript, nb::arg().none(),
           "Integers, slices with positive steps, ..., and one index list. Axes stay in place.")
      .def(
          "__array__",
          [](const View&, const nb::args&, const nb::kwargs&) {
            nb::raise_type_error("a view is not an array; its numpy() makes a copy");
          },
          "args"_a, "kwargs"_a)
      .def("permute", permute, "axes"_a, "Reorders the axes.")
      .def(
          "reshape",
          [](const View& view, const nb::args& shape) { return view.reshape(spread_integers(shape)); },
          "shape"_a, "Splits and joins axes, indexed ones too. One extent may be -1.")
      .def(
          "view", [](const View& view, nb::handle dtype) { return view.view(to_dtype(dtype)); }, "dtype"_a,
          "The same bytes as another type. If the sizes differ, the last axis scales.")
      .def("pieces", pieces, "offsets"_a, "lengths"_a, "Byte ranges of a contiguous view, laid end to end.")
      .def("numpy", to_numpy, "A copy of the elements, as a NumPy array. Blocks.")
      .def("__repr__", view_repr);
  def_share(type);
}

void close(const BoundRegion& region, TimeoutArgument timeout) {
  wait_interruptibly<StillInUse>(timeout.value_or(region.peer_timeout.count()),
                                 [&](Seconds slice) { region.close(slice); });
}

void bind_region(nb::module_& module) {
  nb::class_<BoundRegion, View>(module, "Region", nb::is_final(),
                                "The whole of some registered or allocated memory.")
      .def("close", close, "timeout"_a = nb::none(),
           "Revokes its shares, waits for its transfers and lets the memory go. After StillInUse it can be "
           "repeated.")
      .def("__enter__", [](nb::handle_t<BoundRegion> self) { return nb::borrow(self); })
      .def("__exit__", [](const BoundRegion& region, const nb::args&) { close(region, {}); })
      .def("__dlpack__",
           [](const BoundRegion& region, const nb::kwargs& options) {
             return to_dlpack_producer(region.tensor()).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__", [](const BoundRegion& region) {
        return to_dlpack_producer(region.tensor()).attr("__dlpack_device__")();
      });
}

bool contains(const Bundle& bundle, nb::handle name) {
  return nb::isinstance<nb::str>(name) && bundle.contains(nb::cast<std::string_view>(name));
}

View look_up(const Bundle& bundle, nb::handle name) {
  if (contains(bundle, name)) return bundle[nb::cast<std::string_view>(name)];
  PyErr_SetObject(PyExc_KeyError, nb::make_tuple(name).ptr());
  throw nb::python_error();
}

nb::iterator names(const Bundle& bundle) {
  nb::list list;
  for (const Bundle::Entry& entry : bundle.entries()) list.append(entry.first);
  return nb::iter(list);
}

void bind_bundle(nb::module_& module) {
  nb::class_<Bundle> type(module, "Bundle", nb::is_final(), nb::is_weak_referenceable(),
                          "A mapping of names to views, shared with one token and copied as one transfer.");
  type.def("__getitem__", look_up, nb::arg().none())
      .def("__contains__", contains, nb::arg().none())
      .def("__iter__", names)
      .def("__len__", [](const Bundle& bundle) { return bundle.entries().size(); })
      .def_prop_ro("nbytes", &Bundle::nbytes)
      .def("__repr__", [](const Bundle& bundle) {
        return nb::str("<peerlane.Bundle of {} views, nbytes={}>")
            .format(bundle.entries().size(), bundle.nbytes());
      });
  def_share(type);

  // An extension type cannot derive from Mapping, but it can borrow its methods.
  const nb::object mapping = nb::module_::import_("collections.abc").attr("Mapping");
  for (const char* method : {"get", "keys", "values", "items"}) type.attr(method) = mapping.attr(method);
  mapping.attr("register")(type);
}

}  // namespace

void bind_views(nb::module_& module) {
  bind_view(module);
  bind_region(module);
  bind_bundle(module);
}

}  // namespace peerlane::python
