#pragma once

namespace peerlane::cuda {

/// The fat binary of the library's kernels; null in a host-only build.
const void* kernel_image();

}  // namespace peerlane::cuda
