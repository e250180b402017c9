#include "sync/prerequisites.hpp"

#include <stdexcept>

#include <functional>
#include <utility>
#include "cuda/gpu.hpp"
#include "peerlane/error.hpp"

namespace peerlane::sync {
namespace {

using cuda::driver;

bool is_pending(cuda::Result query) {
  if (query != cuda::not_ready) cuda::check(query, "the GPU work that this is ordered after");
  return query == cuda::not_ready;
}

}  // namespace

void Prerequisites::add_stream(int gpu, cuda::StreamHandle stream) {
  const cuda::OnGpu on_gpu(gpu);
  // Asked first, because a query would invalidate the capture.
  int capturing = 0;
  cuda::check(driver().cuStreamIsCapturing(stream, &capturing), "looking at the current stream");
  if (capturing != 0)
    throw Unsupported(
        "the current stream is being captured; pass it as `stream` to make a transfer part of the graph");
  if (is_pending(driver().cuStreamQuery(stream))) marks_.push_back({gpu, cuda::record_event(stream)});
}

void Prerequisites::add_event(cuda::EventHandle event) {
  const std::optional<int> gpu = cuda::any_gpu_in_use();
  if (event == nullptr || !gpu) throw std::invalid_argument("`after` holds an event that is no CUDA event");
  const cuda::OnGpu on_gpu(*gpu);
  if (!is_pending(driver().cuEventQuery(event))) return;
  // The application may record its event again, so one of ours takes over this recording.
  cuda::Stream stream = cuda::make_stream();
  cuda::check(driver().cuStreamWaitEvent(stream.get(), event, 0), "waiting for an event");
  cuda::Event ours = cuda::record_event(stream.get());
  marks_.push_back({*gpu, std::move(ours), std::move(stream)});
}

void Prerequisites::add_outcome(std::shared_ptr<const Outcome> outcome) {
  outcomes_.push_back(std::move(outcome));
}

void Prerequisites::hand_to(const cuda::CallerStream& stream) {
  if (marks_.empty()) return;
  const cuda::OnGpu on_gpu(stream.gpu);
  for (const Mark& mark : std::exchange(marks_, {}))
    cuda::check(driver().cuStreamWaitEvent(stream.handle, mark.event.get(), 0), "waiting for an event");
}

bool Prerequisites::are_settled() {
  std::erase_if(flags_, std::mem_fn(&Flag::is_up));
  std::erase_if(outcomes_, [&](const std::shared_ptr<const Outcome>& outcome) {
    if (!outcome->is_settled()) return false;
    if (const auto& earlier = outcome->failure(); earlier && !failure_) {
      constexpr std::string_view prefix = "a transfer that this is ordered after failed: ";
      failure_ = earlier;
      if (!failure_->message.starts_with(prefix)) failure_->message.insert(0, prefix);
    }
    return true;
  });
  while (!marks_.empty() && has_passed(marks_.back())) marks_.pop_back();
  return failure_ || (marks_.empty() && flags_.empty() && outcomes_.empty());
}

bool Prerequisites::has_passed(const Mark& mark) {
  try {
    const cuda::OnGpu on_gpu(mark.gpu);
    return !is_pending(driver().cuEventQuery(mark.event.get()));
  } catch (const Error&) {
    failure_ = os::Failure::current();
    return true;
  }
}

}  // namespace peerlane::sync
