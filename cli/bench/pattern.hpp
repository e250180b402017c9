#pragma once

// Random bytes that can be computed from their position, so that a copy is checked without its source.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace peerlane::cli {

/// An endless stream, in which no 8-byte word repeats. Offsets are multiples of 8.
class Pattern {
 public:
  Pattern(std::uint64_t seed, std::uint64_t tensor) : start_(scramble(scramble(seed) + tensor)) {}

  void write(std::uint64_t offset, std::span<std::byte> into) const {
    std::uint64_t state = state_at(offset);
    std::size_t at = 0;
    for (; at + word <= into.size(); at += word, state += step) {
      const std::uint64_t value = scramble(state);
      std::memcpy(into.data() + at, &value, word);
    }
    const std::uint64_t last = scramble(state);
    std::memcpy(into.data() + at, &last, into.size() - at);
  }

  bool matches(std::uint64_t offset, std::span<const std::byte> bytes) const {
    std::uint64_t state = state_at(offset);
    std::uint64_t difference = 0;
    std::size_t at = 0;
    for (; at + word <= bytes.size(); at += word, state += step) {
      std::uint64_t value = 0;
      std::memcpy(&value, bytes.data() + at, word);
      difference |= value ^ scramble(state);
    }
    const std::uint64_t last = scramble(state);
    return difference == 0 && std::memcmp(bytes.data() + at, &last, bytes.size() - at) == 0;
  }

 private:
  static constexpr std::size_t word = sizeof(std::uint64_t);
  static constexpr std::uint64_t step = 0x9e3779b97f4a7c15;

  // One to one, and a single multiplication, so that filling runs at the speed of memory.
  static constexpr std::uint64_t scramble(std::uint64_t value) {
    value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
    return value ^ (value >> 32);
  }

  std::uint64_t state_at(std::uint64_t offset) const { return start_ + offset / word * step; }

  std::uint64_t start_;
};

}  // namespace peerlane::cli
