#pragma once

// The kernels "peerlane_shuttle_out" and "peerlane_shuttle_in". Each copies one aligned run, and then raises
// words in host memory by itself, which spares the host two driver calls.
//
// Waking a stream takes longer than a small copy does. So the outbound kernel wakes the receiver's stream as
// soon as all its blocks are running, and the inbound kernel then checks that it has ended, by a stamp behind
// the bytes.

#include "copier/kernel_body.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace peerlane::copier::kernel {

constexpr unsigned shuttle_threads = 128;
constexpr unsigned shuttle_loads = 4;
constexpr unsigned shuttle_block_bytes = shuttle_threads * shuttle_loads * sizeof(Bytes16);
/// Counters on the GPU, by which a launch's last block knows that it is the last.
constexpr unsigned shuttle_tallies = 4096;

struct ShuttleJob {
  Word dst;
  Word src;
  Word bytes;
  Word tally;
  /// Where the outbound kernel leaves the stamp. Without one, the inbound kernel's bytes are there already.
  Word stamp_address;
  Word stamp;
  /// What the following words of host memory are raised to.
  Word number;
  Word begun;
  /// The bytes are visible everywhere. The host raises it too, if they will never come.
  Word ready;
  /// This launch has ended.
  Word ended;
};

template <class Warp>
PEERLANE_KERNEL void shuttle_bytes(Warp& warp, const ShuttleJob& job, Word block, unsigned thread) {
  const Word first = block * shuttle_block_bytes + thread * sizeof(Bytes16);
  constexpr Word step = shuttle_threads * sizeof(Bytes16);
  const Word whole = job.bytes / sizeof(Bytes16) * sizeof(Bytes16);
  Bytes16 held[shuttle_loads] = {};
  PEERLANE_UNROLL
  for (unsigned i = 0; i < shuttle_loads; ++i) {
    if (first + i * step < whole) held[i] = warp.template load<Bytes16>(job.src + first + i * step);
  }
  PEERLANE_UNROLL
  for (unsigned i = 0; i < shuttle_loads; ++i) {
    if (first + i * step < whole) warp.store(job.dst + first + i * step, held[i]);
  }
  if (const Word tail = whole + thread; block == 0 && tail < job.bytes)
    warp.store(job.dst + tail, warp.template load<std::uint8_t>(job.src + tail));
}

}  // namespace peerlane::copier::kernel
// NOLINTEND(modernize-avoid-c-arrays)
