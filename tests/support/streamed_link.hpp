#pragma once

#include <functional>
#include <memory>

#include "support/link.hpp"
#include "support/streams.hpp"

namespace peerlane::test {

/// A link whose near arena is written and read by a stream, so that a transfer which is out of order with
/// that stream shows as wrong bytes.
class StreamedLink : public Link {
 public:
  explicit StreamedLink(Wiring wiring, ArenaSize size = {}, const Options& options = {});
  ~StreamedLink();

  /// Fills the far arena and both models. The near arena gets these bytes only from `queue_around`.
  void refill(std::uint64_t seed);

  /// Queues, or captures: a write of the whole near arena, then whatever `start` queues, then a read of the
  /// arena, and then a write that spoils it.
  Transfer queue_around(const std::function<Transfer()>& start);

  /// Whether the stream finishes, having read what the near model says, and nothing was written after that.
  testing::AssertionResult stream_saw_model();
  /// That, and whether the far arena holds what its model says.
  testing::AssertionResult ends_as_modelled();

  CopyOptions on_stream() const { return {.stream = stream.cuda()}; }

  gpu::Stream stream;

 private:
  void queue_slabs(const std::function<void(std::uint8_t* slab, std::int64_t address)>& queue) const;
  void queue_copy(void* dst, const void* src) const;

  std::int64_t slab_bytes_;
  gpu::Pinned supplied_;
  gpu::Pinned seen_;
  gpu::Pinned spoilage_;
};

/// Tests that run for each of several wirings and need a GPU, even if the memory does not.
class StreamedTest : public testing::TestWithParam<Wiring> {
 protected:
  void SetUp() override { REQUIRE_GPU(); }
};

/// The near GPU's copies that are one kernel, and those that are not.
std::vector<Wiring> direct_wirings();
std::vector<Wiring> staged_wirings();
std::vector<Wiring> gpu_wirings_between_processes();
std::vector<Wiring> operator+(std::vector<Wiring> first, const std::vector<Wiring>& second);

/// Connects the near site to the far one, which keeps the `Peer` in `Site::kept`.
Peer introduce(Link& link);

/// Starts to revoke a share of the far site, and returns whether it is still in use after a `moment`.
bool revoke_is_held_up(FarSite& far, const std::string& token);

}  // namespace peerlane::test
