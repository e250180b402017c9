#pragma once

// How Python names GPUs, and says how copies between them may go.

#include "arguments.hpp"
#include "peerlane/routing.hpp"

namespace peerlane::python {

/// The N of "cuda:N", from a number, such a name or a `torch.device`.
int to_gpu(nb::handle gpu);

/// From a `Routing` or `None`.
Routing to_routing(nb::handle routing);

/// A number of bytes. `what` is for messages.
std::uint64_t to_size(nb::handle size, const char* what);

}  // namespace peerlane::python
