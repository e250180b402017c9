#pragma once

#include <gtest/gtest.h>

#include <random>

#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane::test {

/// A context that shares two quarters of one region, between two quarters that no peer may see or change.
class GuardedOwner {
 public:
  static constexpr std::int64_t quarter = 1 << 20;
  static constexpr std::uint8_t secret = 0x5e;
  static constexpr std::uint8_t readable = 0x4e;

  explicit GuardedOwner(const Options& options = {}, Device device = Device::cpu());

  /// Whether all but the writable quarter is as it was.
  testing::AssertionResult is_unharmed() const;
  /// Whether a peer that keeps to the protocol can write and read.
  testing::AssertionResult serves(Context& honest) const;

  Context context;
  const Region region;
  const View writable = region.slice(0, quarter, 2 * quarter);
  const std::string writable_token = writable.share({.writable = true});
  const std::string read_only_token = region.slice(0, 2 * quarter, 3 * quarter).share();
};

Region filled(Context& context, std::int64_t bytes, std::uint8_t value, Device device = Device::cpu());
std::vector<std::uint8_t> bytes_of(const View& view);

/// The share behind a far view.
const shares::FarShare& share_of(const View& far);

/// Damages bytes, in ways that depend only on the seed.
class Vandal {
 public:
  explicit Vandal(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }

  /// Changes a bit, a byte or a number, or the length.
  void mutate(std::string& bytes);

  /// Overwrites the start of shared memory here and there. It goes by the descriptor, as another process
  /// would: unseen by the sanitizers, and whether or not the memory is still mapped.
  void scribble(int memfd, std::size_t within);

 private:
  std::mt19937_64 random_;
};

/// This process's descriptors of shared memory with that name.
std::vector<int> memfds_named(std::string_view name);

/// Keeps the warnings that a test provokes out of its output.
struct QuietLog {
  QuietLog();
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog();
};

}  // namespace peerlane::test
