#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <string>

#include "os/fd.hpp"

namespace peerlane::test {

/// Two machines, as network namespaces that are joined by a veth pair for each rail: near0 to far0, and so
/// on. While it lives, the main thread is on the near one, and new far processes start on the far one.
class Network {
 public:
  enum class Side { near, far, outside };

  struct Shape {
    int rails = 1;
    bool has_ipv4 = true;
    bool has_ipv6 = false;
    /// All rails are of one subnet.
    bool is_flat = false;
  };

  /// Runs this thread on one side for a scope.
  class Visit {
   public:
    Visit(const Network& network, Side side);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    os::Fd earlier_;
  };

  /// Why there can be none here, if so.
  static std::optional<std::string> missing();
  static const Network* current();

  explicit Network(Shape shape);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  /// Gives what a shell command prints, and throws if it fails.
  std::string run(Side side, const std::string& command) const;

  /// Adds an nftables rule for what arrives at a side.
  void filter(Side side, const std::string& rule) const;
  /// Lets so many more bytes through in each direction, and then loses every packet of both without a word.
  void cut(int rail, std::uint64_t after_bytes = 0) const;
  /// Removes all rules.
  void mend() const;

  /// What has left a side by one rail.
  std::uint64_t bytes_sent(Side side, int rail) const;

 private:
  const os::Fd& space(Side side) const;

  os::Fd outside_;
  os::Fd near_;
  os::Fd far_;
};

/// Skips a test that needs a `Network`, or fails it under PEERLANE_TEST_REQUIRE_NETWORK.
#define REQUIRE_NETWORK()                                                \
  if (const auto reason = ::peerlane::test::Network::missing()) {        \
    if (std::getenv("PEERLANE_TEST_REQUIRE_NETWORK")) FAIL() << *reason; \
    GTEST_SKIP() << *reason;                                             \
  }

}  // namespace peerlane::test
