// Copies that are given a stream are one more piece of its work.

#include <algorithm>

#include "sim/hooks.hpp"
#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize small{16 * kib, 2};
const Selection bytes = tensor_at(64, {4000});
const Selection near_blocks =
    list_at({{small.slab(0) + 32}, {small.slab(1)}}, {40, 300}).take(1, scattered(12, 40, 1));
const Selection far_blocks = tensor_at(16, {2, 24, 320}).take(1, scattered(12, 24, 2)).slice(2, 7, 307);

Plan plan_of(Link& link, Direction direction, const View& near, const View& far) {
  return direction == Direction::get ? link.near.context.plan(near, far) : link.near.context.plan(far, near);
}

std::vector<Wiring> every_pairing() {
  using enum Memory;
  std::vector<Wiring> wirings{{Path::two_contexts, gpu, gpu},       {Path::cuda_ipc, gpu, gpu},
                              {Path::cuda_ipc, gpu, gpu_allocated}, {Path::cuda_ipc, gpu, gpu_pool},
                              {Path::cuda_ipc, gpu_pool, gpu},      {Path::shm, gpu, allocated},
                              {Path::shm, pageable, allocated},     {Path::one_context, gpu, pinned},
                              {Path::one_context, pinned, gpu},     {Path::network, pinned, gpu}};
  for (const Path path : {Path::one_context, Path::shm, Path::network}) {
    for (const Memory near : {gpu, pageable}) {
      for (const Memory far : {gpu, pageable}) wirings.push_back({path, near, far});
    }
  }
  return wirings;
}

class StreamedCopy : public StreamedTest {
 protected:
  /// Expects of each direction that what `start` queues runs between the stream's earlier and later work.
  static void expect_in_order(StreamedLink& link, const std::function<Transfer(Direction)>& start) {
    for (const Direction direction : directions) {
      SCOPED_TRACE(direction);
      link.refill(direction == Direction::get ? 1 : 2);
      link.stream.dawdle();
      EXPECT_TRUE(succeeds(link.queue_around([&] { return start(direction); })));
      link.expect_copied(direction, near_blocks, far_blocks);
      EXPECT_TRUE(link.ends_as_modelled());
    }
  }
};

TEST_P(StreamedCopy, RunsBetweenEarlierAndLaterWork) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  expect_in_order(link,
                  [&](Direction direction) { return link.copy(direction, near, far, link.on_stream()); });
}

TEST_P(StreamedCopy, SoDoesEachStartOfAPlan) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  const Plan get = plan_of(link, Direction::get, near, far);
  const Plan put = plan_of(link, Direction::put, near, far);
  for (int round = 0; round < 2; ++round) {
    expect_in_order(link, [&](Direction direction) {
      return (direction == Direction::get ? get : put).start(link.on_stream());
    });
  }
}

TEST_P(StreamedCopy, WithoutSmsNeitherSideLaunchesAKernel) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  const auto launches = [&] {
    const auto count = [](Site&) { return sim::present() ? sim::counters().kernel_launches : 0; };
    return count(link.near) + link.far.call(count);
  };
  const auto before = launches();
  expect_in_order(link, [&](Direction direction) {
    return link.copy(direction, near, far, {.stream = link.stream.cuda(), .max_sms = 0});
  });
  EXPECT_EQ(launches(), before);
}

TEST_P(StreamedCopy, TheCallDoesNotWaitForTheStream) {
  StreamedLink link(GetParam(), small);
  const Selection other = tensor_at(8192, {4000});
  const std::array near{link.near.view(bytes), link.near.view(other)};
  const std::array far{link.open(bytes), link.open(other)};
  // Without near GPU memory, the first transfer on a stream is what loads the kernels, and that does wait.
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near[0], far[0], link.on_stream())));
  link.near.arena.fill(0);
  gpu::Stall stall(link.stream);
  const Transfer put = link.copy(Direction::put, near[0], far[0], link.on_stream());
  const Transfer get =
      link.queue_around([&] { return link.copy(Direction::get, near[1], far[1], link.on_stream()); });
  EXPECT_TRUE(stays_pending(put));
  EXPECT_FALSE(get.done());
  stall.release();
  EXPECT_TRUE(succeeds(put));
  EXPECT_TRUE(succeeds(get));
  link.expect_copied(Direction::put, bytes, bytes);
  link.expect_copied(Direction::get, other, other);
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, StreamedCopy, every_pairing());

using StreamedOptions = StreamedTest;

TEST_P(StreamedOptions, NoOtherStreamIsWaitedFor) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const gpu::Hold hold(nullptr);
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far, link.on_stream())));
  EXPECT_TRUE(link.stream.finishes());
}

TEST_P(StreamedOptions, AfterHoldsUpTheStreamToo) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Signal go = link.near.context.signal();
  const gpu::Stream other;
  gpu::Stall stall(other);
  const auto event = gpu::record_event(other.get());
  const Transfer get = link.queue_around([&] {
    return link.copy(Direction::get, near, far,
                     {.after = After{go.when(1), CudaEvent{event.get()}}, .stream = link.stream.cuda()});
  });
  go.post();
  EXPECT_TRUE(link.stream.stays_busy());
  stall.release();
  EXPECT_TRUE(succeeds(get));
  link.expect_copied(Direction::get, bytes, bytes);
  EXPECT_TRUE(link.ends_as_modelled());
}

TEST_P(StreamedOptions, TheDefaultStreamsCanBeNamed) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  std::uint8_t value = 0;
  for (const std::uintptr_t null_legacy_or_per_thread : {0, 1, 2}) {
    void* const stream = reinterpret_cast<void*>(null_legacy_or_per_thread);
    gpu::Hold hold(stream);
    gpu::queue_set(stream, link.near.arena.pointer(64), ++value, near.nbytes());
    const Transfer put = link.copy(Direction::put, near, far, {.stream = CudaStream{stream}});
    gpu::queue_set(stream, link.near.arena.pointer(64), 0, near.nbytes());
    hold.release();
    EXPECT_TRUE(succeeds(put));
    std::fill_n(link.far_model.begin() + 64, near.nbytes(), value);
    EXPECT_TRUE(same_bytes(link.far.read(), link.far_model));
  }
}

TEST_P(StreamedOptions, EachOfAChainSeesWhatTheLastOneMoved) {
  constexpr std::int64_t hops = 50;
  constexpr std::int64_t width = 128;
  const Selection rows = tensor_at(0, {hops + 1, width});
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(rows);
  const View far = link.open(rows);
  link.stream.dawdle();
  const Transfer last = link.queue_around([&] {
    std::optional<Transfer> get;
    for (std::int64_t row = 0; row < hops; ++row) {
      link.copy(Direction::put, near.select(0, row), far.select(0, row), link.on_stream());
      get = link.copy(Direction::get, near.select(0, row + 1), far.select(0, row), link.on_stream());
    }
    return *get;
  });
  for (std::int64_t row = 0; row < hops; ++row) {
    std::copy_n(link.near_model.begin(), width, link.far_model.begin() + row * width);
    std::copy_n(link.near_model.begin(), width, link.near_model.begin() + (row + 1) * width);
  }
  EXPECT_TRUE(succeeds(last));
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, StreamedOptions, direct_wirings() + staged_wirings());

/// Moves all but the first and last bytes of an arena of that size, both ways, behind a stalled stream.
void expect_streamed_in_steps(Wiring wiring, std::int64_t size) {
  StreamedLink link(wiring, {size, 1});
  const Selection most = tensor_at(16, {size - 19});
  const View near = link.near.view(most);
  const View far = link.open(most);
  for (const Direction direction : directions) {
    SCOPED_TRACE(direction);
    if (direction == Direction::put) link.refill(1);
    gpu::Stall stall(link.stream);
    const Transfer transfer =
        link.queue_around([&] { return link.copy(direction, near, far, link.on_stream()); });
    stall.release();
    EXPECT_TRUE(succeeds(transfer));
    std::copy_n(link.source_model(direction).begin() + 16, near.nbytes(),
                link.destination_model(direction).begin() + 16);
    EXPECT_TRUE(link.ends_as_modelled());
  }
}

const std::vector<Wiring> stepping_wirings =
    staged_wirings() + std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::pageable},
                                           {Path::cuda_ipc, Memory::gpu, Memory::gpu_pool}};

using StreamedSteps = StreamedTest;

TEST_P(StreamedSteps, ACopyOfSeveralStepsStaysInOrder) { expect_streamed_in_steps(GetParam(), 13 * mib); }

INSTANTIATE_WIRED(Gpu, StreamedSteps, stepping_wirings);

using StreamedHuge = StreamedTest;

TEST_P(StreamedHuge, ACopyOfTooManyStepsForTheStreamStaysInOrder) {
  expect_streamed_in_steps(GetParam(), 260 * mib);
}

INSTANTIATE_WIRED(Gpu, StreamedHuge, std::vector<Wiring>{{Path::network, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
