#include "arguments.hpp"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <climits>
#include <cstdint>

namespace peerlane::python {
namespace {

bool is_text(nb::handle value) { return nb::isinstance<nb::str>(value); }

Lane to_lane(nb::handle name) {
  if (!is_text(name))
    nb::raise_type_error("lanes takes names such as 'tcp', not %s", class_name(name).c_str());
  return parse_lane(nb::cast<std::string_view>(name));
}

/// A sequence of names, or one string of them.
nb::object split_if_text(nb::handle names) {
  return is_text(names) ? names.attr("replace")(",", " ").attr("split")() : nb::borrow(names);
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

std::optional<Signal> to_signal(nb::handle signal) {
  if (signal.is_none()) return std::nullopt;
  if (!nb::isinstance<Signal>(signal)) {
    nb::raise_type_error("signal must be a Signal from ctx.signal() or ctx.open(), not %s",
                         class_name(signal).c_str());
  }
  return nb::cast<const Signal&>(signal);
}

}  // namespace

nb::object frameworks(const char* function) {
  static nb::handle module;  // Guarded by the GIL, and never released.
  if (!module.is_valid()) module = nb::module_::import_("peerlane._frameworks").release();
  return module.attr(function);
}

nb::object awaiting(const char* function) {
  return nb::module_::import_("peerlane._awaiting").attr(function);
}

std::string class_name(nb::handle value) { return nb::inst_name(value).c_str(); }

bool is_collection(nb::handle value, const char* abstract_class) {
  return nb::isinstance(value, nb::module_::import_("collections.abc").attr(abstract_class));
}

std::string to_text(nb::handle text, const char* what) {
  if (nb::isinstance<nb::bytes>(text)) return nb::cast<std::string>(text.attr("decode")("utf-8", "replace"));
  if (!is_text(text)) nb::raise_type_error("%s must be str or bytes, not %s", what, class_name(text).c_str());
  return to_bytes(text.attr("encode")(), what);
}

std::string to_bytes(nb::handle buffer, const char* what) {
  if (PyObject_CheckBuffer(buffer.ptr()) == 0) {
    nb::raise_type_error("%s must be bytes, not %s: encode it first", what, class_name(buffer).c_str());
  }
  const nb::bytes bytes(buffer);
  return std::string(bytes.c_str(), bytes.size());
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
  const nb::object names = split_if_text(lanes);
  std::vector<Lane> parsed;
  for (const nb::handle name : names) parsed.push_back(to_lane(name));
  return parsed;
}

std::optional<std::vector<std::string>> to_nics(nb::handle nics) {
  if (nics.is_none()) return std::nullopt;
  const nb::object names = split_if_text(nics);
  std::vector<std::string> parsed;
  for (const nb::handle name : names) {
    if (!is_text(name))
      nb::raise_type_error("nics takes names such as 'mlx5_0', not %s", class_name(name).c_str());
    parsed.push_back(to_text(name, "a name"));
  }
  return parsed;
}

std::int64_t to_tag(nb::handle tag) {
  if (PyIndex_Check(tag.ptr()) == 0)
    nb::raise_type_error("tag must be an integer, not %s", class_name(tag).c_str());
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(tag.ptr(), &overflow);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0) throw nb::value_error("a tag must be from 0 to 2^63 - 1, and a channel's at most 2^60");
  return value;
}

std::optional<int> to_max_sms(nb::handle count) {
  if (count.is_none()) return std::nullopt;
  if (PyIndex_Check(count.ptr()) == 0 || nb::isinstance<nb::bool_>(count))
    nb::raise_type_error("max_sms must be an integer or None, not %s", class_name(count).c_str());
  const Py_ssize_t value = PyNumber_AsSsize_t(count.ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return static_cast<int>(std::clamp<Py_ssize_t>(value, INT_MIN, INT_MAX));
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

std::optional<CudaStream> to_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  const auto [handle, gpu] =
      nb::cast<std::pair<std::uintptr_t, std::optional<int>>>(frameworks("stream_handle")(stream));
  return CudaStream{.handle = reinterpret_cast<void*>(handle), .gpu = gpu};
}

Ordering to_ordering(nb::handle after, nb::handle stream) {
  return {.after = to_after(after).value_or(After{}), .stream = to_stream(stream)};
}

ShareOptions to_share_options(bool writable, nb::handle name, nb::handle ttl, nb::handle after) {
  return {.writable = writable,
          .name = to_option<std::string>(name, "name"),
          .ttl = TimeLimit(to_option<double>(ttl, "ttl")),
          .after = to_after(after)};
}

CopyOptions to_copy_options(nb::handle notice, nb::handle stream, nb::handle after, nb::handle signal,
                            nb::handle max_sms) {
  return {.notice = notice.is_none() ? std::nullopt : std::optional(to_bytes(notice, "notice")),
          .after = to_after(after),
          .stream = to_stream(stream),
          .signal = to_signal(signal),
          .max_sms = to_max_sms(max_sms)};
}

nb::tuple to_python(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

nb::object to_python(const Opened& opened) {
  if (opened.is_bundle()) return nb::cast(opened.operator Bundle());
  if (opened.is_signal()) return nb::cast(opened.operator Signal());
  return nb::cast(opened.operator View());
}

nb::object to_python(const std::exception_ptr& error) {
  try {
    // Only a call from Python translates an exception.
    if (error) nb::cpp_function([&] { std::rethrow_exception(error); })();
    return nb::none();
  } catch (const nb::python_error& raised) {
    return nb::borrow(raised.value());
  }
}

}  // namespace peerlane::python
