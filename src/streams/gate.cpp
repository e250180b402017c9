#include "streams/gate.hpp"

#include <vector>

#include "cuda/gpu.hpp"
#include "memory/pinned_pool.hpp"
#include "os/process.hpp"

namespace peerlane::streams {

Gate::Gate(int gpu, Steps steps)
    : gpu_(gpu), steps_(std::move(steps)), words_(memory::make_pinned<Words>(gpu)) {
  // Loading the kernels later, while a stream waits, would never end.
  copier::GpuStation::of(gpu);
  if (steps_.count > 0) call_.emplace(gpu, steps_.dst, steps_.src, copier::CopyCall::On::caller_stream);
}

void Gate::queue_on(const cuda::CallerStream& stream) {
  constexpr const char* doing = "making a stream wait";
  const cuda::OnGpu on_gpu(gpu_);
  stream.capture == nullptr ? keep_until_passed() : open(0);
  cuda::check(words_->passed.raise_on(stream.handle, 1), doing);
  if (stream.capture != nullptr) cuda::check(words_->opened.raise_on(stream.handle, 0), doing);
  for (std::size_t step = 0; step < wide_open(); ++step) {
    cuda::check(words_->opened.await_on(stream.handle, step + 1), doing);
    if (step < steps_.count) call_->queue(stream.handle, words_->orders[step]);
    cuda::check(words_->passed.raise_on(stream.handle, step + 2), doing);
  }
}

Gate::Pass Gate::begin_replay() {
  const std::lock_guard lock(mutex_);
  ++pass_;
  opened_ = 0;
  std::fill_n(words_->orders.begin(), steps_.count, Order{});
  return pass_;
}

bool Gate::has_passed(Pass pass, std::size_t steps) const {
  return words_->passed.reached(steps + 1) || pass != pass_;
}

bool Gate::order(Pass pass, std::size_t step, const Order& order) {
  const std::lock_guard lock(mutex_);
  if (pass != pass_ || opened_ != step) return false;
  words_->orders[step] = order;
  open_to(step + 1);
  return true;
}

void Gate::open(Pass pass) {
  const std::lock_guard lock(mutex_);
  if (pass == pass_ && opened_ != wide_open()) open_to(wide_open());
}

void Gate::open_to(std::uint64_t step) {
  words_->opened.set(step);
  opened_ = step;
}

void Gate::keep_until_passed() {
  // Not the context's to keep: a stream may come by long after its transfer was cancelled.
  struct Queued {
    std::mutex mutex;
    std::vector<std::shared_ptr<Gate>> gates;
    std::size_t sweep_at = 0;
  };
  auto& queued = os::per_process<Queued>();
  const std::lock_guard lock(queued.mutex);
  if (queued.gates.size() >= queued.sweep_at) {
    std::erase_if(queued.gates, [](const auto& gate) { return gate->has_passed(0, gate->wide_open()); });
    queued.sweep_at = 2 * queued.gates.size() + 8;
  }
  queued.gates.push_back(shared_from_this());
}

}  // namespace peerlane::streams
