#pragma once

// Other libraries' tensors in, and ours out.

#include <optional>

#include "interpreter.hpp"
#include "peerlane/tensor.hpp"
#include "peerlane/transfer.hpp"

namespace peerlane::python {

/// Describes a tensor of any framework, or a `Region`. The result's owner keeps it alive. A producer whose
/// current stream is unknown orders its pending work before `stream`, or else before the default stream.
Tensor to_tensor(nb::handle value, const std::optional<CudaStream>& stream = {});

/// An object with `__dlpack__` and `__dlpack_device__` that keeps the tensor's owner alive.
nb::object to_dlpack_producer(const Tensor& tensor);

}  // namespace peerlane::python
