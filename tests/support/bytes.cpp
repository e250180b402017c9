#include "support/bytes.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace peerlane::test {

Bytes random_bytes(std::int64_t size, std::uint64_t seed) {
  // A counter through a multiply-and-fold hash: the standard engines would dominate a sanitized run.
  const auto mix = [](std::uint64_t word) {
    for (int round = 0; round < 2; ++round) word = (word ^ word >> 29) * 0x9e3779b97f4a7c15;
    return word ^ word >> 32;
  };
  Bytes bytes(size + sizeof seed);
  std::uint8_t* const data = bytes.data();
  const std::uint64_t start = mix(seed + 1);
  for (std::int64_t at = 0; at < size; at += sizeof seed) {
    const std::uint64_t word = mix(start + at);
    std::memcpy(data + at, &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

Indices scattered(std::int64_t count, std::int64_t limit, std::uint64_t seed) {
  Indices indices(limit);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, std::mt19937_64(seed));
  indices.resize(count);
  return indices;
}

testing::AssertionResult same_bytes(std::span<const std::uint8_t> actual,
                                    std::span<const std::uint8_t> expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes instead of " << expected.size();
  }
  if (std::equal(actual.begin(), actual.end(), expected.begin())) return testing::AssertionSuccess();

  const auto first = std::ranges::mismatch(actual, expected).in1 - actual.begin();
  std::size_t wrong = 0;
  std::size_t last = 0;
  for (std::size_t at = first; at < actual.size(); ++at) {
    if (actual[at] == expected[at]) continue;
    ++wrong;
    last = at;
  }
  return testing::AssertionFailure() << wrong << " of " << actual.size() << " bytes differ, from " << first
                                     << " (" << +actual[first] << " instead of " << +expected[first]
                                     << ") to " << last;
}

}  // namespace peerlane::test
