#pragma once

// How Python names GPUs, and says how copies between them may go.

#include <array>

#include "arguments.hpp"
#include "peerlane/routing.hpp"

namespace peerlane::python {

inline constexpr std::array routing_options{"prefer_nvlink", "max_peer_class", "min_peer_size",
                                            "peer_mode",     "relays",         "trial_timeout"};

/// The N of "cuda:N", from a number, such a name or a `torch.device`.
int to_gpu(nb::handle gpu);

/// From a `Routing`, a mapping of its arguments, or `None`.
Routing to_routing(nb::handle routing);

/// A number of bytes. `what` is for messages.
std::uint64_t to_size(nb::handle size, const char* what);

}  // namespace peerlane::python
