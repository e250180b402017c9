#pragma once

// A `Side` in another process: the proxy, and the loop that answers it.

#include <memory>
#include <string>
#include <string_view>

#include "bench/side.hpp"

namespace peerlane::cli {

/// Joins the process that listens at `address`. That process ends when the result is destroyed.
std::unique_ptr<Side> connect_to_side(std::string_view address);

/// Prints its address, and is the far side of the first process that connects, until that is done.
void serve_as_side(const std::string& listen, std::string_view subcommand, bool quiet);

}  // namespace peerlane::cli
