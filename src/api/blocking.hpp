#pragma once

#include "transfer/engine.hpp"

namespace peerlane::detail {

/// For a transfer that the caller never sees. Throws its failure, or what the interrupt check throws; either
/// way, it is done by then.
void complete(transfer::Engine& engine, transfer::Status& status);

}  // namespace peerlane::detail
