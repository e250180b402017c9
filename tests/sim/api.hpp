#pragma once

// The real driver's header, whose functions this library exports, and the way a call is refused.

#pragma GCC visibility push(default)
#include <cuda.h>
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
