#include "support/streams.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "support/expect.hpp"
#include "support/gpu.hpp"
#include "support/gpu_calls.hpp"

namespace peerlane::test::gpu {
namespace {

/// A zero in pinned memory, which is never freed, since that would wait for every stream.
std::uint64_t* new_pinned_word() {
  constexpr std::size_t words_at_a_time = 4096;
  static std::span<std::uint64_t> unused;
  if (unused.empty()) {
    std::uint64_t* words = nullptr;
    call_in_context("cuMemHostAlloc", &words, words_at_a_time * sizeof *words, 0U);
    unused = {words, words_at_a_time};
  }
  std::uint64_t* word = unused.data();
  unused = unused.subspan(1);
  *word = 0;
  return word;
}

/// The graph, or null and the reason.
std::pair<std::shared_ptr<void>, int> end_capture(const Stream& stream) {
  const InContext current;
  void* graph = nullptr;
  if (const int result = try_call("cuStreamEndCapture", stream.get(), &graph); result != 0)
    return {nullptr, result};
  return {{graph, [](void* made) { call_in_context("cuGraphDestroy", made); }}, 0};
}

}  // namespace

Stream::Stream()
    : handle_(make_stream()), host_functions_(std::make_shared<std::list<std::function<void()>>>()) {}

void Stream::set(void* dst, std::uint8_t value, std::size_t size) const {
  queue_set(get(), dst, value, size);
}

void Stream::copy(void* dst, const void* src, std::size_t size) const {
  call_in_context("cuMemcpyAsync", dst, src, size, get());
}

void Stream::run(std::function<void()> function) const {
  void (*const invoke)(void*) = [](void* kept) { (*static_cast<std::function<void()>*>(kept))(); };
  call_in_context("cuLaunchHostFunc", get(), invoke, &host_functions_->emplace_back(std::move(function)));
}

void Stream::dawdle() const {
  void (*const sleep)(void*) = [](void*) { std::this_thread::sleep_for(5ms); };
  call_in_context("cuLaunchHostFunc", get(), sleep, static_cast<void*>(nullptr));
}

void Stream::follow(const Stream& other) const {
  call_in_context("cuStreamWaitEvent", get(), record_event(other.get()).get(), 0U);
}

bool Stream::is_idle() const {
  constexpr int not_ready = 600;
  const InContext current;
  const int result = try_call("cuStreamQuery", get());
  if (result != 0 && result != not_ready) {
    throw std::runtime_error("a stream failed with CUDA error " + std::to_string(result));
  }
  return result == 0;
}

testing::AssertionResult Stream::finishes() const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!is_idle()) {
    if (std::chrono::steady_clock::now() > deadline)
      return testing::AssertionFailure() << "the stream is stuck";
    std::this_thread::sleep_for(50us);
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Stream::stays_busy() const {
  std::this_thread::sleep_for(moment);
  return is_idle() ? testing::AssertionFailure() << "the stream has finished" : testing::AssertionSuccess();
}

Pinned::Pinned(std::size_t size) : memory_(allocate_pinned(size)), size_(size) {
  std::ranges::fill(bytes(), 0);
}

Pinned::Pinned(const Bytes& bytes) : Pinned(bytes.size()) { std::ranges::copy(bytes, data()); }

Stall::Stall(const Stream& stream) {
  std::uint64_t* word = new_pinned_word();
  call_in_context("cuStreamWaitValue64_v2", stream.get(), word, std::uint64_t{1}, 0U);
  releaser_ = std::jthread([word](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, 15s, [] { return false; });
    EXPECT_TRUE(stop.stop_requested()) << "a call blocked on the stalled stream";
    std::atomic_ref(*word).store(1);
  });
}

Graph::Graph(const Stream& stream, const std::function<void()>& queue_work) {
  constexpr int global_mode = 0;
  call_in_context("cuStreamBeginCapture_v2", stream.get(), global_mode);
  try {
    queue_work();
  } catch (...) {
    end_capture(stream);
    throw;
  }
  // Only the executable is kept, as in PyTorch.
  const auto [graph, result] = end_capture(stream);
  if (!graph) throw std::runtime_error("the capture ended with CUDA error " + std::to_string(result));
  executable_ = owned("cuGraphInstantiateWithFlags", "cuGraphExecDestroy", graph.get(), 0ULL);
}

void Graph::launch(const Stream& stream) const {
  call_in_context("cuGraphLaunch", executable_.get(), stream.get());
}

}  // namespace peerlane::test::gpu
