#pragma once

// The kernel "peerlane_shuttle": it copies one aligned run, and then raises words in host memory by itself. A
// message on a stream costs the host little else than its driver calls, and this is one in place of three.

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
  /// These are set to `value` once all the bytes are visible everywhere. 0 is none.
  Word raised[2];
  Word value;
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
