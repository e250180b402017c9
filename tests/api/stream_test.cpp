// Order with CUDA streams. Behind a hold, a memset to `computed` stands for the kernel that fills a tensor.

#include <algorithm>
#include <thread>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

constexpr std::int64_t size = 4000;
constexpr std::uint8_t computed = 0x42;
const Selection bytes = tensor_at(64, {size});
void* const default_stream = nullptr;

/// Stands in for a framework's current stream.
void* framework_stream = nullptr;

class StreamOrder : public LinkedTest {
 protected:
  void queue_computation(void* stream) {
    gpu::queue_set(stream, link().near.arena.pointer(64), computed, size);
  }

  /// Expects that a put takes nothing until `hold` is released, and then takes what was computed.
  void expect_put_waits(const Transfer& put, gpu::Hold& hold) {
    EXPECT_TRUE(stays_pending(put));
    hold.release();
    ASSERT_TRUE(succeeds(put));
    std::fill_n(link().near_model.begin() + 64, size, computed);
    link().expect_copied(Direction::put, bytes, bytes);
    EXPECT_TRUE(link().matches_models());
  }

  View on_framework_stream(void* stream) {
    framework_stream = stream;
    Tensor tensor = link().near.arena.tensors(bytes).front();
    tensor.current_stream = [](int) { return framework_stream; };
    return context().register_memory(tensor);
  }
};

TEST_P(StreamOrder, APutWaitsForTheDefaultStream) {
  const View near = link().near.view(bytes);
  const View far = link().open(bytes);
  gpu::Hold hold(default_stream);
  queue_computation(default_stream);
  expect_put_waits(context().copy(far, near), hold);
}

TEST_P(StreamOrder, AGetWaitsForTheFrameworksStream) {
  const auto stream = gpu::make_stream();
  const Plan plan = context().plan(on_framework_stream(stream.get()), link().open(bytes));
  gpu::Hold hold(stream.get());
  queue_computation(stream.get());
  const Transfer get = plan.start();
  EXPECT_TRUE(stays_pending(get));
  hold.release();
  ASSERT_TRUE(succeeds(get));
  link().expect_copied(Direction::get, bytes, bytes);
  EXPECT_TRUE(link().matches_models());
}

TEST_P(StreamOrder, AnEventReplacesTheDefaultAndMayBeDestroyed) {
  const auto stream = gpu::make_stream();
  const View near = link().near.view(bytes);
  const View far = link().open(bytes);
  gpu::Hold hold(stream.get());
  queue_computation(stream.get());
  const Transfer put =
      context().copy(far, near, {.after = After{CudaEvent{gpu::record_event(stream.get()).get()}}});
  expect_put_waits(put, hold);
}

TEST_P(StreamOrder, AnEmptyAfterMeansNowEvenWhileAnotherTransferWaits) {
  const Selection other = tensor_at(8192, {size});
  const View near = link().near.view(bytes);
  const View far = link().open(bytes);
  const View other_near = link().near.view(other);
  const View other_far = link().open(other);
  gpu::Hold hold(default_stream);
  queue_computation(default_stream);
  const Transfer waiting = context().copy(far, near);
  EXPECT_TRUE(succeeds(context().copy(other_far, other_near, {.after = After{}})));
  link().expect_copied(Direction::put, other, other);
  expect_put_waits(waiting, hold);
}

TEST_P(StreamOrder, LaterWorkOnTheStreamIsNotWaitedFor) {
  const View near = link().near.view(bytes);
  const View far = link().open(bytes);
  const Transfer put = context().copy(far, near);
  const gpu::Hold hold(default_stream);
  EXPECT_TRUE(succeeds(put));
}

TEST_P(StreamOrder, ACancelledTransferNeverWrites) {
  const View near = link().near.view(bytes);
  const View far = link().open(bytes);
  {
    const gpu::Hold hold(default_stream);
    EXPECT_TRUE(context().copy(near, far).cancel(patience));
  }
  std::this_thread::sleep_for(moment);
  EXPECT_TRUE(link().matches_models());
}

INSTANTIATE_WIRED(Gpu, StreamOrder,
                  std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::gpu},
                                      {Path::one_context, Memory::gpu, Memory::pageable},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::shm, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::pageable}});

using SharedStreamOrder = StreamOrder;

TEST_P(SharedStreamOrder, APeerSeesWhatWasQueuedBeforeTheShare) {
  const View near = link().near.view(bytes);
  gpu::Hold hold(default_stream);
  queue_computation(default_stream);
  const std::string token = near.share();
  EXPECT_TRUE(link().far.call(
      [](Site& site, const std::string& held) -> bool {
        return throws<Timeout>([&] { site.context.open(held, moment); });
      },
      token));
  hold.release();
  EXPECT_TRUE(same_bytes(link().far.fetch(token), Bytes(size, computed)));
}

TEST_P(SharedStreamOrder, APutThatWaitsDoesNotHoldUpRevoke) {
  const std::string token = link().far.share(bytes);
  const View near = link().near.view(bytes);
  const View far = context().open(token, patience);
  gpu::Hold hold(default_stream);
  const Transfer put = context().copy(far, near);
  EXPECT_TRUE(link().far.revoke(token));
  hold.release();
  EXPECT_TRUE(fails_with<Revoked>(put));
  EXPECT_TRUE(link().matches_models());
}

INSTANTIATE_WIRED(Gpu, SharedStreamOrder,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using GpuPlainCopy = GpuTest;

TEST_F(GpuPlainCopy, WaitsForTheDefaultStream) {
  const Site site(Memory::gpu);
  site.arena.set(0);
  Bytes host(size);
  gpu::Hold hold(default_stream);
  gpu::queue_set(default_stream, site.arena.pointer(64), computed, size);
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(moment);
    hold.release();
  });
  copy({.data = host.data(), .shape = {size}}, site.arena.tensors(bytes).front());
  EXPECT_TRUE(same_bytes(host, Bytes(size, computed)));
}

}  // namespace
}  // namespace peerlane::test
