#pragma once

// The real driver's header, whose functions this library exports, and the way a call is refused.

#include <type_traits>

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cudaTypedefs.h>
// Every driver exports this version, but from CUDA 13 on the header declares only the next.
// NOLINTNEXTLINE(readability-redundant-declaration)
extern "C" std::remove_pointer_t<PFN_cuStreamGetCaptureInfo_v11030> cuStreamGetCaptureInfo_v2;
#pragma GCC visibility pop

namespace peerlane::sim {

/// Becomes the result of the call in progress, or the GPU's fault if queued work throws it.
struct Failure {
  CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{otherwise};
}

/// What a pointer parameter points to, refusing null.
template <class T>
T& pointee(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

}  // namespace peerlane::sim
