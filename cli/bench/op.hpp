#pragma once

#include <cstdint>
#include <string_view>

namespace peerlane::cli {

/// The near side starts both: a get copies from the far side, and a put to it.
enum class Op : std::uint8_t { get, put };

constexpr std::string_view to_string(Op op) { return op == Op::get ? "get" : "put"; }

}  // namespace peerlane::cli
