#pragma once

#include <gtest/gtest.h>

#include <array>
#include <ostream>
#include <string>
#include <vector>

#include "support/expect.hpp"
#include "support/gpu.hpp"
#include "support/reference.hpp"
#include "support/site.hpp"

namespace peerlane::test {

enum class Path { one_context, two_contexts, cuda_ipc, shm, network };

/// What `Path::network` takes: `tcp`, unless PEERLANE_TEST_LANE is "rdma".
Lane network_lane();

enum class Direction { get, put };
inline constexpr std::array directions{Direction::get, Direction::put};
std::ostream& operator<<(std::ostream& out, Direction direction);

/// How two sites are joined, and what memory they have.
struct Wiring {
  Path path = Path::shm;
  Memory near = Memory::pageable;
  Memory far = Memory::pageable;
  /// Each as its own process numbers it.
  int near_gpu = 0;
  int far_gpu = 0;

  bool needs_gpu() const { return test::needs_gpu(near) || test::needs_gpu(far); }
  Lane lane() const;
  Place place() const { return path <= Path::two_contexts ? Place::this_process : Place::other_process; }
  /// `options`, with the lanes narrowed where the path would not be chosen otherwise.
  Options narrow(Options options = {}) const;
};

/// Such as "tcp_gpu_with_pinned", which serves as a test's name.
std::ostream& operator<<(std::ostream& out, const Wiring& wiring);

/// A site of this process, and a far one.
struct Link {
  explicit Link(Wiring wiring, ArenaSize size = {}, const Options& options = {});

  /// A view of the far arena, shared for the purpose. With `Path::one_context` it is a near view.
  View open(const Selection& selection, bool writable = true);
  /// The same, through the token of one bundle.
  std::vector<View> open_bundle(const std::vector<Selection>& selections, bool writable = true);

  Transfer copy(Direction direction, const View& near_view, const View& far_view,
                const CopyOptions& options = {});

  /// Fills both arenas, and their models.
  void fill(std::uint64_t seed);
  /// Does a copy on the models.
  void expect_copied(Direction direction, const Selection& near_selection, const Selection& far_selection);
  /// Whether both arenas hold what their models say.
  testing::AssertionResult matches_models();

  Bytes& destination_model(Direction direction) {
    return direction == Direction::get ? near_model : far_model;
  }
  Bytes& source_model(Direction direction) { return direction == Direction::get ? far_model : near_model; }

  Wiring wiring;
  FarSite far;
  Site near;
  Bytes near_model;
  Bytes far_model;
};

/// Tests that run for each of several wirings. Instantiate those that need a GPU under the prefix `Gpu`.
class WiredTest : public testing::TestWithParam<Wiring> {
 protected:
  void SetUp() override;
};

/// The same, with a link whose arenas are filled.
class LinkedTest : public WiredTest {
 protected:
  void SetUp() override;

  Link& link() { return *link_; }
  Context& context() { return link_->near.context; }

 private:
  std::unique_ptr<Link> link_;
};

/// Tests that need a GPU. Their suites' names begin with `Gpu`.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_GPU(); }
};

/// One wiring for each way in which far host memory, or far GPU memory, is reached.
std::vector<Wiring> host_wirings();
std::vector<Wiring> gpu_wirings();
/// Those whose far side is a process of its own.
std::vector<Wiring> between_processes(std::vector<Wiring> wirings);

}  // namespace peerlane::test

#define INSTANTIATE_WIRED(prefix, suite, ...) \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, testing::ValuesIn(__VA_ARGS__), testing::PrintToStringParamName())
