#include "subscript.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "arguments.hpp"
#include "tensors.hpp"

namespace peerlane::python {
namespace {

using Integers = std::vector<std::int64_t>;

constexpr const char* no_masks =
    "masks and booleans are not indices: pass the positions, as nonzero() gives them";
constexpr const char* one_axis = "a list of integers must have one axis: flatten it";

/// Turns an array or a scalar of any framework into Python's own lists and numbers. For a GPU tensor, that
/// waits for the work that fills it.
nb::object to_builtin(nb::handle value) {
  const bool is_builtin = PyLong_Check(value.ptr()) || is_list_or_tuple(value);
  return !is_builtin && nb::hasattr(value, "tolist") ? value.attr("tolist")() : nb::borrow(value);
}

std::int64_t int_value(nb::handle integer) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) throw nb::index_error("the integer is out of range: it does not fit 64 bits");
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

std::int64_t to_integer(nb::handle value) {
  if (PyLong_CheckExact(value.ptr())) return int_value(value);
  const nb::object scalar = to_builtin(value);
  if (PyBool_Check(scalar.ptr())) throw nb::type_error(no_masks);
  if (is_list_or_tuple(scalar)) throw nb::type_error(one_axis);
  if (PyIndex_Check(scalar.ptr()) == 0) {
    nb::raise_type_error("expected an integer, not %s", class_name(scalar).c_str());
  }
  return int_value(scalar);
}

template <class Integer>
std::optional<Integers> read_array(nb::handle value) {
  nb::ndarray<const Integer, nb::ndim<1>, nb::device::cpu> array;
  if (!nb::try_cast(value, array, /*convert=*/false)) return std::nullopt;
  Integers entries(array.size());
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i] = array(i);
  return entries;
}

std::int64_t exact_int_value(PyObject* integer) {
#if PY_VERSION_HEX >= 0x030C0000
  const auto* number = reinterpret_cast<PyLongObject*>(integer);
  if (PyUnstable_Long_IsCompact(number) != 0) return PyUnstable_Long_CompactValue(number);
#endif
  return int_value(integer);
}

/// A list of plain integers, whose reading runs no code that could change it.
std::optional<Integers> read_plain_list(nb::handle value) {
  if (!PyList_CheckExact(value.ptr())) return std::nullopt;
  Integers entries(PyList_GET_SIZE(value.ptr()));
  PyObject* const* items = PySequence_Fast_ITEMS(value.ptr());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!PyLong_CheckExact(items[i])) return std::nullopt;
    entries[i] = exact_int_value(items[i]);
  }
  return entries;
}

std::variant<std::int64_t, Integers> to_integer_or_list(nb::handle value) {
  if (auto entries = read_plain_list(value)) return std::move(*entries);
  // The arrays that engines use are read in place, with no Python integer for each entry.
  if (PyObject_CheckBuffer(value.ptr()) != 0) {
    if (auto entries = read_array<std::int64_t>(value)) return std::move(*entries);
    if (auto entries = read_array<std::int32_t>(value)) return std::move(*entries);
  }
  const nb::object builtin = to_builtin(value);
  const bool is_text = PyUnicode_Check(builtin.ptr()) || PyBytes_Check(builtin.ptr());
  if (is_text || PySequence_Check(builtin.ptr()) == 0) return to_integer(builtin);

  // A tuple cannot change while its entries' own code runs.
  const nb::tuple items(builtin);
  Integers entries;
  entries.reserve(items.size());
  for (const nb::handle item : items) entries.push_back(to_integer(item));
  return entries;
}

/// Whether it is an index list whose entries are the library's to read: a view, or a tensor on a GPU.
bool is_list_in_memory(nb::handle item) {
  if (PyLong_Check(item.ptr()) || is_list_or_tuple(item)) return false;
  if (std::string_view(Py_TYPE(item.ptr())->tp_name) == "numpy.ndarray") return false;
  return nb::isinstance<View>(item) || nb::cast<bool>(frameworks("is_gpu_array")(item));
}

void check_list(const Shape& shape, DType dtype) {
  if (dtype == DType::boolean) throw nb::type_error(no_masks);
  if (shape.size() != 1) throw nb::type_error(one_axis);
}

View take_from_memory(const View& view, int axis, nb::handle list) {
  if (nb::isinstance<View>(list)) {
    const auto& entries = nb::cast<const View&>(list);
    check_list(entries.shape(), entries.dtype());
    return without_gil([&] { return view.take(axis, entries); });
  }
  const Tensor entries = to_tensor(list);
  check_list(entries.shape, entries.dtype);
  return without_gil([&] { return view.take(axis, entries); });
}

bool is_whole_axis(nb::handle item) {
  if (!PySlice_Check(item.ptr())) return false;
  const auto* slice = reinterpret_cast<const PySliceObject*>(item.ptr());
  return slice->start == Py_None && slice->stop == Py_None && slice->step == Py_None;
}

View apply_slice(const View& view, int axis, nb::handle slice) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  if (step < 0)
    throw nb::value_error("a slice's step must be positive: use an index list to reverse an axis");
  return view.slice(axis, start, stop, step);
}

std::span<PyObject* const> items_of(PyObject* const& key) {
  if (!PyTuple_Check(key)) return {&key, 1};
  return {PySequence_Fast_ITEMS(key), static_cast<std::size_t>(PyTuple_GET_SIZE(key))};
}

}  // namespace

View subscript(const View& view, nb::handle key) {
  PyObject* const key_object = key.ptr();
  const auto items = items_of(key_object);
  if (std::ranges::count(items, Py_None) != 0)
    throw nb::type_error("None is not an index: add axes with reshape");
  const auto ellipses = std::ranges::count(items, Py_Ellipsis);
  if (ellipses > 1) throw nb::index_error("a subscript takes at most one ellipsis");
  const auto axes = std::ssize(view.shape());
  const auto indexed = std::ssize(items) - ellipses;
  if (indexed > axes) {
    const auto message =
        std::to_string(indexed) + " indices are too many for " + std::to_string(axes) + " axes";
    throw nb::index_error(message.c_str());
  }

  // Last axis first, so that removing one leaves the numbers of the others as the caller wrote them.
  View result = view;
  auto axis = static_cast<int>(ellipses == 0 ? indexed : axes);
  auto count_list = [has_list = false]() mutable {
    if (std::exchange(has_list, true))
      throw nb::index_error("a subscript takes one index list: chain them, as in view[rows][:, columns]");
  };
  for (auto item = items.rbegin(); item != items.rend(); ++item) {
    axis -= *item == Py_Ellipsis ? static_cast<int>(axes - indexed) : 1;
    if (*item == Py_Ellipsis || is_whole_axis(*item)) continue;
    if (PySlice_Check(*item)) {
      result = apply_slice(result, axis, *item);
    } else if (is_list_in_memory(*item)) {
      count_list();
      result = take_from_memory(result, axis, *item);
    } else if (const auto index = to_integer_or_list(*item); std::holds_alternative<std::int64_t>(index)) {
      result = result.select(axis, std::get<std::int64_t>(index));
    } else {
      count_list();
      result = result.take(axis, std::get<Integers>(index));
    }
  }
  return result;
}

Integers to_integers(nb::handle value) {
  auto parsed = to_integer_or_list(value);
  if (const auto* single = std::get_if<std::int64_t>(&parsed)) return {*single};
  return std::get<Integers>(std::move(parsed));
}

}  // namespace peerlane::python
