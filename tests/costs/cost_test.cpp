// What one warm transfer costs both sides together. Lower a budget when a change allows it.
//
// The budgets are close to the counts, except for system calls on rings and sockets: how often those run full
// or empty depends on the scheduler. Even they are far below the number of runs.

#include <algorithm>

#include "costs/allocations.hpp"
#include "costs/system_calls.hpp"
#include "sim/hooks.hpp"
#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

struct Cost {
  /// Of kernels, and of the copy engine.
  std::int64_t launches = 0;
  std::int64_t system_calls = 0;
  std::int64_t allocations = 0;
};

constexpr std::array parts{&Cost::launches, &Cost::system_calls, &Cost::allocations};

struct Budget {
  Wiring wiring;
  Cost small;
  Cost large;

  friend std::ostream& operator<<(std::ostream& out, const Budget& budget) { return out << budget.wiring; }
};

constexpr std::int64_t small_bytes = 64 * kib;
constexpr std::int64_t large_bytes = 8 * mib;

Cost spent_here() {
  const sim::Counters gpu = sim::present() ? sim::counters() : sim::Counters();
  return {static_cast<std::int64_t>(gpu.kernel_launches + gpu.engine_copies), system_calls(), allocations()};
}

class CostTest : public testing::TestWithParam<Budget> {
 protected:
  void SetUp() override {
    if (!count_system_calls()) GTEST_SKIP() << "seccomp cannot report this process's system calls";
    if (GetParam().wiring.needs_gpu()) {
      REQUIRE_GPU();
      if (!sim::present()) GTEST_SKIP() << "only the simulated driver counts launches";
    }
    // With so much patience there are no heartbeats to count.
    link_.emplace(GetParam().wiring, ArenaSize{2 * large_bytes, 1},
                  Options{.peer_timeout = 600s, .threads = 2});
    link_->fill(1);
  }

  Link& link() { return *link_; }

  void expect_within(const Cost& budget, const std::function<void()>& transfer) {
    const Cost cost = cost_of(transfer);
    EXPECT_LE(cost.launches, budget.launches);
    EXPECT_LE(cost.system_calls, budget.system_calls);
    EXPECT_LE(cost.allocations, budget.allocations);
  }

  /// Scattered rows on both sides, with their subscripts.
  void expect_copies_within(const Cost& budget, std::int64_t bytes, std::int64_t run) {
    const std::int64_t runs = bytes / run;
    const Selection rows = tensor_at(0, {2 * runs, run});
    const Indices near_rows = scattered(runs, 2 * runs, 1);
    const Indices far_rows = scattered(runs, 2 * runs, 2);
    const View near = link().near.view(rows);
    const View far = link().open(rows);
    for (const Direction direction : directions) {
      SCOPED_TRACE(testing::Message() << direction << " of " << runs << " runs");
      expect_within(budget, [&] {
        link().copy(direction, near.take(0, near_rows), far.take(0, far_rows)).wait(patience);
      });
    }
  }

 private:
  Cost spent() {
    Cost sum = spent_here();
    if (GetParam().wiring.place() == Place::this_process) return sum;
    const Cost far = link().far.call([](Site&) { return spent_here(); });
    for (const auto part : parts) sum.*part += far.*part;
    return sum;
  }

  /// A batch's mean, rounded down, leaves out what the counting itself takes. The least of several leaves out
  /// what is done only once, and most of what the scheduler adds.
  Cost cost_of(const std::function<void()>& transfer) {
    constexpr int batches = 4;
    constexpr int batch_size = 12;
    Cost least{INT64_MAX, INT64_MAX, INT64_MAX};
    for (int batch = 0; batch < batches; ++batch) {
      const Cost before = spent();
      for (int i = 0; i < batch_size; ++i) transfer();
      const Cost after = spent();
      for (const auto part : parts)
        least.*part = std::min(least.*part, (after.*part - before.*part) / batch_size);
    }
    return least;
  }

  std::optional<Link> link_;
};

using CopyCost = CostTest;

TEST_P(CopyCost, OfASmallOneDoesNotGrowWithItsRuns) {
  for (const std::int64_t run : {16 * kib, 2 * kib, std::int64_t{16}})
    expect_copies_within(GetParam().small, small_bytes, run);
}

TEST_P(CopyCost, NorDoesThatOfALargeOne) {
  for (const std::int64_t run : {128 * kib, 4 * kib, std::int64_t{256}})
    expect_copies_within(GetParam().large, large_bytes, run);
}

INSTANTIATE_WIRED(Host, CopyCost,
                  std::vector<Budget>{
                      {{Path::one_context, Memory::pageable, Memory::pageable}, {0, 0, 51}, {0, 0, 54}},
                      {{Path::shm, Memory::pageable, Memory::allocated}, {0, 0, 54}, {0, 0, 57}},
                      {{Path::shm, Memory::pageable, Memory::pageable}, {0, 10, 102}, {0, 300, 150}},
                      {{Path::network, Memory::pageable, Memory::pageable}, {0, 16, 100}, {0, 400, 155}}});
INSTANTIATE_WIRED(Gpu, CopyCost,
                  std::vector<Budget>{
                      {{Path::cuda_ipc, Memory::gpu, Memory::gpu}, {2, 0, 64}, {3, 0, 64}},
                      {{Path::cuda_ipc, Memory::gpu, Memory::gpu_pool}, {2, 12, 105}, {4, 16, 105}},
                      {{Path::one_context, Memory::gpu, Memory::pinned}, {2, 0, 61}, {3, 0, 61}},
                      {{Path::one_context, Memory::gpu, Memory::pageable}, {1, 0, 63}, {6, 0, 73}},
                      {{Path::network, Memory::gpu, Memory::gpu}, {2, 16, 110}, {12, 400, 175}}});

/// Within one process, so that one thread can make both calls. On a GPU they are on two streams.
class MessageCost : public CostTest {
 protected:
  void expect_messages_within(const Cost& budget, std::int64_t bytes) {
    Site receiver(GetParam().wiring.far, link().near.context.options(), {bytes, 1});
    const Peer to = link().near.context.connect(receiver.context.address());
    const Peer from = receiver.context.accept(patience);
    const View message = link().near.view(tensor_at(0, {bytes}));
    const View buffer = receiver.view(tensor_at(0, {bytes}));
    std::array<std::optional<gpu::Stream>, 2> streams;
    const auto options_for = [&](std::optional<gpu::Stream>& stream) {
      return GetParam().wiring.needs_gpu() ? MessageOptions{.stream = stream.emplace().cuda()}
                                           : MessageOptions();
    };
    const MessageOptions sending = options_for(streams[0]);
    const MessageOptions receiving = options_for(streams[1]);
    expect_within(budget, [&] {
      const Transfer sent = to.send(message, sending);
      from.recv(buffer, receiving).wait(patience);
      sent.wait(patience);
    });
  }
};

TEST_P(MessageCost, OfAWord) { expect_messages_within(GetParam().small, 8); }
TEST_P(MessageCost, OfALargeOne) { expect_messages_within(GetParam().large, large_bytes); }

INSTANTIATE_WIRED(Host, MessageCost,
                  std::vector<Budget>{
                      {{Path::two_contexts, Memory::pageable, Memory::pageable}, {0, 0, 8}, {0, 20, 105}}});
INSTANTIATE_WIRED(Gpu, MessageCost,
                  std::vector<Budget>{
                      {{Path::two_contexts, Memory::gpu, Memory::gpu}, {2, 0, 14}, {2, 0, 15}}});

TEST(Counting, SeesEveryAllocationAndSystemCall) {
  if (!count_system_calls()) GTEST_SKIP() << "seccomp cannot report this process's system calls";
  const Cost before = spent_here();
  const auto parent = std::make_unique<pid_t>(getppid());
  const Cost after = spent_here();
  EXPECT_EQ(after.system_calls - before.system_calls, 1);
  EXPECT_EQ(after.allocations - before.allocations, 1);
}

}  // namespace
}  // namespace peerlane::test
