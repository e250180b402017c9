#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

namespace peerlane::test {

using Bytes = std::vector<std::uint8_t>;
using Indices = std::vector<std::int64_t>;

constexpr std::int64_t kib = 1024;
constexpr std::int64_t mib = 1024 * kib;

/// The same bytes for the same seed, in every process.
Bytes random_bytes(std::int64_t size, std::uint64_t seed);

/// `count` distinct numbers below `limit`, in random order.
Indices scattered(std::int64_t count, std::int64_t limit, std::uint64_t seed);

/// On failure, says how many bytes differ and where, without printing them all.
testing::AssertionResult same_bytes(std::span<const std::uint8_t> actual,
                                    std::span<const std::uint8_t> expected);

}  // namespace peerlane::test
