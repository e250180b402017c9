#include "cuda/caller_stream.hpp"

#include <stdexcept>

#include "cuda/gpu.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cuda {
namespace {

int gpu_of(StreamHandle stream, std::optional<int> default_gpu) {
  constexpr std::uintptr_t last_default_stream = 2;
  const bool is_default = reinterpret_cast<std::uintptr_t>(stream) <= last_default_stream;
  if (is_default && default_gpu) return *default_gpu;
  const std::optional<int> some_gpu = any_gpu_in_use();
  if (!some_gpu) throw std::invalid_argument("a stream was given, but this process has not used a GPU");

  // Of a default stream, this gives the thread's current context.
  ContextHandle context = nullptr;
  if (is_default && driver().cuStreamGetCtx(stream, &context) != success) return *some_gpu;
  if (const OnGpu on_gpu(*some_gpu); !is_default && driver().cuStreamGetCtx(stream, &context) != success)
    throw std::invalid_argument("`stream` is no CUDA stream");
  if (const std::optional<int> gpu = gpu_with_context(context)) return *gpu;
  throw Unsupported("the stream is not of a GPU's primary context, which is the one that peerlane uses");
}

}  // namespace

CallerStream CallerStream::of(void* handle, std::optional<int> default_gpu) {
  constexpr int capturing = 1;
  auto* const stream = static_cast<StreamHandle>(handle);
  CallerStream result{gpu_of(stream, default_gpu), stream};
  const OnGpu on_gpu(result.gpu);
  int state = 0;
  GraphHandle graph = nullptr;
  check(driver().cuStreamGetCaptureInfo_v2(stream, &state, nullptr, &graph, nullptr, nullptr),
        "looking at the stream");
  if (state > capturing) throw Error("the stream's graph capture was invalidated before this call");
  if (state == capturing) result.capture = graph;
  return result;
}

}  // namespace peerlane::cuda
