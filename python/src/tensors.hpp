#pragma once

// Other libraries' tensors in, and ours out.

#include "interpreter.hpp"
#include "peerlane/tensor.hpp"

namespace peerlane::python {

/// Describes a tensor of any framework, or a `Region`. The result's owner keeps it alive.
Tensor to_tensor(nb::handle value);

/// An object with `__dlpack__` and `__dlpack_device__` that keeps the tensor's owner alive.
nb::object to_dlpack_producer(const Tensor& tensor);

}  // namespace peerlane::python
