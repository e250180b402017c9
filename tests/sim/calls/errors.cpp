// Names of results. Like the real ones, these two calls work at any time.

#include "api.hpp"

#define PEERLANE_SIM_RESULTS(X)                                                    \
  X(CUDA_SUCCESS, "no error")                                                      \
  X(CUDA_ERROR_INVALID_VALUE, "an argument is not valid")                          \
  X(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")                                     \
  X(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised")                   \
  X(CUDA_ERROR_DEINITIALIZED, "the driver has shut down")                          \
  X(CUDA_ERROR_NO_DEVICE, "there is no GPU")                                       \
  X(CUDA_ERROR_INVALID_DEVICE, "there is no such GPU")                             \
  X(CUDA_ERROR_INVALID_IMAGE, "the module is not a fat binary")                    \
  X(CUDA_ERROR_INVALID_CONTEXT, "the context is missing or wrong")                 \
  X(CUDA_ERROR_MAP_FAILED, "the memory could not be mapped")                       \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module has no code for this GPU")           \
  X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "these GPUs cannot reach each other")      \
  X(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed")                           \
  X(CUDA_ERROR_INVALID_HANDLE, "a handle is not valid")                            \
  X(CUDA_ERROR_NOT_FOUND, "there is no such symbol")                               \
  X(CUDA_ERROR_NOT_READY, "the work has not finished")                             \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, "the GPU accessed an illegal address")             \
  X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already")      \
  X(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled")              \
  X(CUDA_ERROR_TOO_MANY_PEERS, "this GPU has all the peers that it can")           \
  X(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was destroyed")                  \
  X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is registered already") \
  X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered")         \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, "the GPU made a misaligned access")             \
  X(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed")                                   \
  X(CUDA_ERROR_NOT_PERMITTED, "not permitted")                                     \
  X(CUDA_ERROR_NOT_SUPPORTED, "not supported")                                     \
  X(CUDA_ERROR_ILLEGAL_STATE, "the call does not fit the state")                   \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture")       \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture") \
  X(CUDA_ERROR_STREAM_CAPTURE_MERGE, "that would merge two captures")              \
  X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream")    \
  X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a captured stream was not joined")        \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "that would depend on uncaptured work")   \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing")          \
  X(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture")              \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread") \
  X(CUDA_ERROR_UNKNOWN, "unknown error")

namespace {

struct Text {
  const char* name = nullptr;
  const char* description = nullptr;
};

Text text_of(CUresult result) {
  switch (result) {
#define PEERLANE_SIM_CASE(value, description) \
  case value:                                 \
    return {#value, description};
    PEERLANE_SIM_RESULTS(PEERLANE_SIM_CASE)
    default:
      return {};
  }
}

CUresult answer(const char** out, const char* text) {
  if (out != nullptr) *out = text;
  return out != nullptr && text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult result, const char** name) { return answer(name, text_of(result).name); }

CUresult cuGetErrorString(CUresult result, const char** description) {
  return answer(description, text_of(result).description);
}

}  // extern "C"
