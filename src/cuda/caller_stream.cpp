#include "cuda/caller_stream.hpp"

#include <stdexcept>

#include "cuda/gpu.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cuda {
namespace {

bool is_default(StreamHandle stream) {
  constexpr std::uintptr_t last_default_stream = 2;
  return reinterpret_cast<std::uintptr_t>(stream) <= last_default_stream;
}

int gpu_of(ContextHandle context) {
  if (const std::optional<int> gpu = gpu_with_context(context)) return *gpu;
  throw Unsupported("the stream is not of a GPU's primary context, which is the one that peerlane uses");
}

/// For a default stream, that of the thread's current context.
int likely_gpu(StreamHandle stream) {
  const std::optional<int> some_gpu = any_gpu_in_use();
  if (!some_gpu) throw std::invalid_argument("a stream was given, but this process has not used a GPU");
  ContextHandle context = nullptr;
  return is_default(stream) && driver().cuStreamGetCtx(stream, &context) == success ? gpu_of(context)
                                                                                    : *some_gpu;
}

}  // namespace

CallerStream CallerStream::of(void* handle, std::optional<int> default_gpu) {
  constexpr int capturing = 1;
  auto* const stream = static_cast<StreamHandle>(handle);
  const bool is_telling =
      default_gpu && (is_default(stream) || (driver_in_use() && has_context(*default_gpu)));
  CallerStream result{is_telling ? *default_gpu : likely_gpu(stream), stream};
  std::optional<InContext> in_context(result.gpu);
  if (!is_default(stream)) {
    ContextHandle context = nullptr;
    if (driver().cuStreamGetCtx(stream, &context) != success)
      throw std::invalid_argument("`stream` is no CUDA stream");
    if (context != primary_context(result.gpu)) in_context.emplace(result.gpu = gpu_of(context));
  }
  int state = 0;
  GraphHandle graph = nullptr;
  check(driver().cuStreamGetCaptureInfo_v2(stream, &state, nullptr, &graph, nullptr, nullptr),
        "looking at the stream");
  if (state > capturing) throw Error("the stream's graph capture was invalidated before this call");
  if (state == capturing) result.capture = graph;
  return result;
}

}  // namespace peerlane::cuda
