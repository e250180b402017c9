#pragma once

// The library's plain structures, as read-only classes that compare and print by value.

#include <nanobind/stl/map.h>
#include <nanobind/stl/vector.h>

#include <concepts>
#include <functional>
#include <type_traits>

#include "arguments.hpp"

namespace peerlane::python {

/// A copy of a field. An enumerator becomes its name, and the empty string of an unknown fact `None`.
template <class Value>
nb::object field_to_python(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return nb::cast(to_string(value));
  } else if constexpr (std::is_same_v<Value, std::string>) {
    if (value.empty()) return nb::none();
    // A dump may hold any bytes.
    return nb::steal(PyUnicode_DecodeUTF8(value.data(), static_cast<Py_ssize_t>(value.size()), "replace"));
  } else {
    return nb::cast(value, nb::rv_policy::copy);
  }
}

/// Such as "<peerlane.Nic id='NIC0' name='mlx5_0'>", with those of the fields that are known.
nb::str repr_of_fields(nb::handle self, const std::vector<const char*>& fields);

template <class T, class... Base>
class Record : public nb::class_<T, Base...> {
 public:
  /// `shown` are the fields of its `repr`.
  Record(nb::module_& module, const char* name, const char* doc, std::vector<const char*> shown)
      : nb::class_<T, Base...>(module, name, doc) {
    this->def("__repr__",
              [shown = std::move(shown)](nb::handle_t<T> self) { return repr_of_fields(self, shown); });
    if constexpr (std::equality_comparable<T>) {
      this->def(
          "__eq__",
          [](const T& self, nb::handle other) {
            return other.type().is(nb::type<T>()) && self == nb::cast<const T&>(other);
          },
          nb::arg().none());
      // Equal values print alike.
      this->def("__hash__", [](nb::handle_t<T> self) { return nb::hash(nb::repr(self)); });
    }
  }

  /// `get` is a member, or a function of the structure.
  template <class Get>
  Record& field(const char* name, Get get, const char* doc = "") {
    this->def_prop_ro(
        name, [get](const T& self) { return field_to_python(std::invoke(get, self)); }, doc);
    return *this;
  }
};

}  // namespace peerlane::python
