#pragma once

#include "nccl/caller.hpp"
#include "nccl/results.hpp"
#include "support/expect.hpp"
#include "support/machines.hpp"
#include "support/network.hpp"
#include "support/process.hpp"

namespace peerlane::test {

/// "tcp", or what PEERLANE_TEST_LANE says.
std::string lane_under_test();

/// A process with a `Caller` in it. The plugin keeps its devices for a process's life, so each rank is new.
class Rank : public Process {
 public:
  /// It has only the lane under test, and listens on loopback unless there is a `Network`.
  explicit Rank(const Settings& settings = {}, Network::Side side = Network::Side::far);
  ~Rank();

  void init(int version = 11);
  std::vector<Caller::Device> devices();
  Handle listen();
  void connect(const Handle& handle, int memory_type = abi::host_pointers);
  void accept(int memory_type = abi::host_pointers);
  std::string log();

  // Of its first end.
  void post(std::int64_t bytes);
  std::int64_t finish();
  void close();
};

/// Adds an end to each.
void join(Rank& sender, Rank& receiver, int sender_memory = abi::host_pointers,
          int receiver_memory = abi::host_pointers);

/// Streams these messages on all their ends at once, each from a thread of its own.
void stream(Rank& one, Rank& other, const Sizes& sizes);

/// Two ranks, and one connection.
struct Job {
  explicit Job(const Settings& settings = {}, int version = 11);

  void stream(const Sizes& sizes) { test::stream(sender, receiver, sizes); }

  Rank sender;
  Rank receiver;
};

/// Empty, letters, spooled and direct, and on both sides of each limit.
inline const Sizes every_size{0,        1,         4096,          32 * kib, 32 * kib + 1, 128 * kib, 0,
                              mib,      512 * kib, 512 * kib + 1, 7,        mib - 3,      300'001,   mib,
                              16 * kib, 255};

/// Whether a rank's call fails with that result, and a warning that has the words.
testing::AssertionResult gives(abi::Result result, const std::string& words,
                               const std::function<void()>& call);

}  // namespace peerlane::test
