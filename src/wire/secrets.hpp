#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace peerlane::wire {

/// 128 bits: a secret, a nonce, a proof or a context's id.
using Bits128 = std::array<std::uint8_t, 16>;

Bits128 random_bits();

/// HMAC-SHA256, truncated. `purpose` keeps a proof from serving as another.
Bits128 sign(const Bits128& secret, std::string_view purpose, std::string_view message);

/// Takes the same time wherever they differ.
bool same_proof(const Bits128& a, const Bits128& b);

}  // namespace peerlane::wire
