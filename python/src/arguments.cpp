#include "arguments.hpp"

#include <cstdint>

namespace peerlane::python {
namespace {

bool is_text(nb::handle value) { return nb::isinstance<nb::str>(value); }

Lane to_lane(nb::handle name) {
  if (!is_text(name))
    nb::raise_type_error("lanes takes names such as 'tcp', not %s", class_name(name).c_str());
  return parse_lane(nb::cast<std::string_view>(name));
}

void add_dependency(After& after, nb::handle dependency) {
  if (nb::isinstance<Transfer>(dependency)) {
    after.emplace_back(nb::cast<const Transfer&>(dependency));
    return;
  }
  const auto event = nb::cast<std::uintptr_t>(frameworks("event_handle")(dependency));
  // As in CUDA, an event that was never recorded counts as complete.
  if (event != 0) after.emplace_back(CudaEvent{reinterpret_cast<void*>(event)});
}

std::optional<std::string> to_notice(nb::handle notice) {
  if (notice.is_none()) return std::nullopt;
  if (PyObject_CheckBuffer(notice.ptr()) == 0) {
    nb::raise_type_error("notice must be bytes, not %s: encode it first", class_name(notice).c_str());
  }
  const nb::bytes bytes(notice);
  return std::string(bytes.c_str(), bytes.size());
}

}  // namespace

nb::object frameworks(const char* function) {
  return nb::module_::import_("peerlane._frameworks").attr(function);
}

std::string class_name(nb::handle value) { return nb::inst_name(value).c_str(); }

bool is_collection(nb::handle value, const char* abstract_class) {
  return nb::isinstance(value, nb::module_::import_("collections.abc").attr(abstract_class));
}

DType to_dtype(nb::handle dtype) {
  return parse_dtype(
      nb::cast<std::string>(is_text(dtype) ? nb::borrow(dtype) : frameworks("dtype_name")(dtype)));
}

Device to_device(nb::handle device) {
  return parse_device(
      nb::cast<std::string>(is_text(device) ? nb::borrow(device) : frameworks("device_name")(device)));
}

std::optional<std::vector<Lane>> to_lanes(nb::handle lanes) {
  if (lanes.is_none()) return std::nullopt;
  if (is_text(lanes)) return std::vector{to_lane(lanes)};
  std::vector<Lane> parsed;
  for (const nb::handle name : lanes) parsed.push_back(to_lane(name));
  return parsed;
}

std::optional<After> to_after(nb::handle after) {
  if (after.is_none()) return std::nullopt;
  After dependencies;
  // Only a sequence will do, since it must keep its events alive through the call.
  if (is_list_or_tuple(after) || (!nb::isinstance<Transfer>(after) && is_collection(after, "Sequence"))) {
    for (const nb::handle dependency : after) add_dependency(dependencies, dependency);
  } else {
    add_dependency(dependencies, after);
  }
  return dependencies;
}

CopyOptions to_copy_options(nb::handle notice, nb::handle after) {
  return {.notice = to_notice(notice), .after = to_after(after)};
}

nb::tuple to_python(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

nb::object to_python(const Opened& opened) {
  if (opened.is_bundle()) return nb::cast(opened.operator Bundle());
  return nb::cast(opened.operator View());
}

}  // namespace peerlane::python
