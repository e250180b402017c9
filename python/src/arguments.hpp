#pragma once

// Python values to the library's, and back.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string>
#include <vector>

#include "interpreter.hpp"
#include "peerlane/view.hpp"

namespace peerlane::python {

/// A function of the module `peerlane._frameworks`.
nb::object frameworks(const char* function);

/// The name of a value's type, for messages.
std::string class_name(nb::handle value);

inline bool is_list_or_tuple(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

/// Whether it is an instance of that class of `collections.abc`.
bool is_collection(nb::handle value, const char* abstract_class);

DType to_dtype(nb::handle dtype);
Device to_device(nb::handle device);
std::optional<std::vector<Lane>> to_lanes(nb::handle lanes);
std::optional<After> to_after(nb::handle after);
CopyOptions to_copy_options(nb::handle notice, nb::handle after);

nb::tuple to_python(const Shape& shape);
nb::object to_python(const Opened& opened);

}  // namespace peerlane::python
