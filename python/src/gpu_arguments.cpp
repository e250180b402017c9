#include "gpu_arguments.hpp"

#include <limits>
#include <stdexcept>

namespace peerlane::python {
namespace {

bool is_integer(nb::handle value) { return PyIndex_Check(value.ptr()) != 0 && !PyBool_Check(value.ptr()); }

template <class Integer>
Integer to_count(nb::handle value, const char* what) {
  const nb::object number = nb::steal(PyNumber_Index(value.ptr()));
  if (!number.is_valid()) throw nb::python_error();
  Integer count = 0;
  if (number >= nb::int_(0) && nb::try_cast(number, count)) return count;
  throw std::invalid_argument(std::string(what) + " must be 0 to " +
                              std::to_string(std::numeric_limits<Integer>::max()) + ", not " +
                              nb::str(number).c_str());
}

}  // namespace

int to_gpu(nb::handle gpu) {
  if (is_integer(gpu)) return to_count<int>(gpu, "the number of a GPU");
  if (!nb::isinstance<nb::str>(gpu) && !nb::hasattr(gpu, "type")) {
    nb::raise_type_error("a GPU is a number, a name such as 'cuda:1' or a torch.device, not %s",
                         class_name(gpu).c_str());
  }
  const Device device = to_device(gpu);
  if (!device.is_cuda()) throw nb::value_error("'cpu' is not a GPU; name one such as 'cuda:1'");
  return device.index();
}

Routing to_routing(nb::handle routing) {
  if (routing.is_none()) return {};
  if (!nb::isinstance<Routing>(routing))
    nb::raise_type_error("routing must be a peerlane.Routing, not %s", class_name(routing).c_str());
  return nb::cast<Routing>(routing);
}

std::uint64_t to_size(nb::handle size, const char* what) {
  if (!is_integer(size))
    nb::raise_type_error("%s must be a whole number of bytes, not %s", what, class_name(size).c_str());
  return to_count<std::uint64_t>(size, what);
}

}  // namespace peerlane::python
