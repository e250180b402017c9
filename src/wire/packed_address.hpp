#pragma once

// An address for fields of a fixed size: the context's id, the secret, the hash of the network namespace, and
// a count of endpoints. Each of those is a form, a host and a port.

#include "wire/ticket.hpp"

namespace peerlane::wire {

/// Leaves out the endpoints that do not fit. Throws `std::invalid_argument` if none does.
std::string pack(const Ticket& address, std::size_t room);

/// Ignores padding. Throws `std::invalid_argument`.
Ticket unpack(std::string_view bytes);

}  // namespace peerlane::wire
