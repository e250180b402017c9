#pragma once

// Python values to the library's, and back.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "interpreter.hpp"
#include "peerlane/plan.hpp"
#include "peerlane/view.hpp"

namespace peerlane::python {

/// A function of the module `peerlane._frameworks`.
nb::object frameworks(const char* function);

/// A function of the module `peerlane._awaiting`, which imports asyncio.
nb::object awaiting(const char* function);

/// The name of a value's type, for messages.
std::string class_name(nb::handle value);

inline bool is_list_or_tuple(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

/// Whether it is an instance of that class of `collections.abc`.
bool is_collection(nb::handle value, const char* abstract_class);

/// A token, an address or a name: `str`, or `bytes` as a notice brings them. `what` is for messages.
std::string to_text(nb::handle text, const char* what);
std::string to_bytes(nb::handle buffer, const char* what);

/// Nothing for `None`. Where nanobind would only list the signature, this names the argument at fault.
template <class Value>
std::optional<Value> to_option(nb::handle value, const char* name) {
  std::optional<Value> option;
  if (nb::try_cast(value, option)) return option;
  const char* wanted = std::is_same_v<Value, bool>     ? "True or False"
                       : std::is_same_v<Value, int>    ? "an integer of 32 bits"
                       : std::is_same_v<Value, double> ? "a number of seconds"
                                                       : "a str";
  nb::raise_type_error("%s must be %s, not this %s", name, wanted, class_name(value).c_str());
}

DType to_dtype(nb::handle dtype);
Device to_device(nb::handle device);
std::optional<std::vector<Lane>> to_lanes(nb::handle lanes);
std::optional<std::vector<std::string>> to_nics(nb::handle nics);
std::int64_t to_tag(nb::handle tag);
std::optional<int> to_max_sms(nb::handle count);
std::optional<After> to_after(nb::handle after);
std::optional<CudaStream> to_stream(nb::handle stream);
Ordering to_ordering(nb::handle after, nb::handle stream);
ShareOptions to_share_options(bool writable, nb::handle name, nb::handle ttl, nb::handle after);
CopyOptions to_copy_options(nb::handle notice, nb::handle stream, nb::handle after, nb::handle signal,
                            nb::handle max_sms);

nb::tuple to_python(const Shape& shape);
nb::object to_python(const Opened& opened);
/// The exception object, or `None`.
nb::object to_python(const std::exception_ptr& error);

/// A structure that a kernel takes by value. The result keeps `owner` alive.
template <class Handle>
nb::object to_kernel_argument(const Handle& handle, nb::handle owner) {
  return frameworks("kernel_argument")(nb::bytes(&handle, sizeof handle), owner);
}

}  // namespace peerlane::python
