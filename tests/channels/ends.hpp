#pragma once

#include "channels/kernel.hpp"
#include "support/link.hpp"

namespace peerlane::test {

/// What a site has of a channel.
struct End {
  static End& of(Site& site) { return *std::any_cast<std::shared_ptr<End>&>(site.kept); }

  End(Site& site, Peer far_peer);
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  /// Ends a kernel that a failed test has left.
  ~End();

  /// On `bytes` of the arena's first slab, after a guard.
  void make(std::int64_t bytes, const ChannelOptions& options);
  void launch(Script script);

  static constexpr std::int64_t guard = 64;

  Peer peer;
  Region slab;
  /// For `Call::wait_signal`.
  Signal signal;
  Kernel kernel;
  std::optional<Channel> channel;
};

struct Pairing {
  Wiring wiring;
  bool near_proxy = false;
  bool far_proxy = false;

  bool near_is_direct() const;
};

inline constexpr Pairing in_one_process{{Path::two_contexts, Memory::gpu, Memory::gpu}};
inline constexpr Pairing in_two_processes{{Path::cuda_ipc, Memory::gpu, Memory::gpu}};

std::ostream& operator<<(std::ostream& out, const Pairing& pairing);

/// One pairing for each way in which calls are carried out.
std::vector<Pairing> pairings();

/// Two connected sites with filled arenas. Their channel is made by `make`.
struct Ends : Link {
  static constexpr std::int64_t near_bytes = 64 * kib;
  static constexpr std::int64_t far_bytes = 80 * kib;

  explicit Ends(Pairing joined, const Options& options = {});

  void make_near(std::int64_t tag = 0);
  void make_far(std::int64_t tag = 0);
  /// Both, and waits until they are connected.
  void make();

  End& end() { return End::of(near); }
  Channel& channel() { return *end().channel; }

  void launch(const Script& script) { end().launch(script); }
  unsigned long finish() { return end().kernel.finish(); }
  unsigned long run(const Script& script);
  void launch_far(const Script& script);
  unsigned long finish_far();
  void close_far();

  /// Does a put or a get of the near end on the models.
  void expect(const Call& call);

  Pairing pairing;
};

/// Whether the channel has an error of that type, with those words.
template <class Expected>
testing::AssertionResult reports(const Channel& channel, const std::vector<std::string>& words = {}) {
  const std::exception_ptr error = channel.error();
  if (!error) return testing::AssertionFailure() << "the channel has no error";
  return throws<Expected>([&] { std::rethrow_exception(error); }, words);
}

class PairedTest : public testing::TestWithParam<Pairing> {
 protected:
  void SetUp() override { REQUIRE_GPU(); }
};

}  // namespace peerlane::test
