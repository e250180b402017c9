#include "copier/cpu_copy.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "copier/streaming_stores.hpp"
#include "os/waiting.hpp"
#include "route/thresholds.hpp"

namespace peerlane::copier {
namespace {

std::byte* pointer(layout::Address address) { return reinterpret_cast<std::byte*>(address); }

/// Transposed tensors come an element at a time, and a call to `memcpy` would cost more than the copy.
void copy_cached(std::byte* dst, const std::byte* src, std::size_t bytes, const std::byte* /*next*/) {
  if (bytes == 2) return void(std::memcpy(dst, src, 2));
  if (bytes == 4) return void(std::memcpy(dst, src, 4));
  std::memcpy(dst, src, bytes);
}

/// Runs of a few cache lines are over before the hardware has seen a pattern, so those some way ahead are
/// fetched.
template <class Copy>
void for_each_short_stretch(layout::Cursor to, layout::Cursor from, std::uint64_t bytes, Copy&& copy) {
  constexpr std::size_t line = 64;
  std::array<layout::Stretch, 16> ahead;
  std::size_t fetched = 0;
  std::size_t copied = 0;
  while (bytes > 0 || copied < fetched) {
    if (bytes > 0) {
      const layout::Stretch& next = ahead[fetched++ % ahead.size()] = layout::next_stretch(to, from, bytes);
      bytes -= next.bytes;
      const layout::Address end = next.src + std::min(next.bytes, route::thresholds::prefetched_run);
      for (layout::Address at = next.src / line * line; at < end; at += line) prefetch(pointer(at));
      if (fetched < ahead.size()) continue;
    }
    const layout::Stretch& current = ahead[copied++ % ahead.size()];
    copy(pointer(current.dst), pointer(current.src), current.bytes, pointer(current.src));
  }
}

/// `copy` also gets the source of the stretch that follows. None is longer than `longest`.
template <class Copy>
void for_each_stretch(const layout::Sequence& dst, const layout::Sequence& src, Move move,
                      std::uint64_t longest, Copy&& copy) {
  if (move.bytes == 0) return;
  layout::Cursor to(dst, move.dst_from);
  layout::Cursor from(src, move.src_from);
  if (src.mean_run() >= 64 && src.mean_run() <= route::thresholds::prefetched_run)
    return for_each_short_stretch(to, from, move.bytes, copy);
  layout::Stretch current = layout::next_stretch(to, from, std::min(move.bytes, longest));
  for (std::uint64_t left = move.bytes - current.bytes; left > 0; left -= current.bytes) {
    // The hardware cannot guess where a scattered run begins.
    const layout::Stretch next = layout::next_stretch(to, from, std::min(left, longest));
    __builtin_prefetch(pointer(next.src));
    __builtin_prefetch(pointer(next.src) + 64);
    copy(pointer(current.dst), pointer(current.src), current.bytes, pointer(next.src));
    current = next;
  }
  copy(pointer(current.dst), pointer(current.src), current.bytes, pointer(current.src));
}

/// Which stores win depends on the CPU, the run length and the load. So real chunks are timed, and now and
/// then one goes to the loser to see if that has changed. Updates may race, which only loses a sample.
class StoreContest {
 public:
  bool should_stream() {
    const unsigned turn = turns_.fetch_add(1, std::memory_order_relaxed);
    if (turn < opening_turns) return turn % 2 == 0;
    return (rates_[1].load(std::memory_order_relaxed) >= rates_[0].load(std::memory_order_relaxed)) !=
           (turn % challenge_every == 0);
  }

  /// Page faults and preemption only ever slow a chunk, so a slow sample counts for little.
  void record(bool streamed, double rate) {
    std::atomic<double>& known = rates_[streamed ? 1 : 0];
    const double before = known.load(std::memory_order_relaxed);
    known.store(before + (rate - before) * (rate > before ? 0.5 : 0.05), std::memory_order_relaxed);
  }

 private:
  static constexpr unsigned opening_turns = 16;
  static constexpr unsigned challenge_every = 64;

  std::atomic<unsigned> turns_ = 0;
  std::array<std::atomic<double>, 2> rates_{};
};

/// One for each fourfold range of run lengths, and apart for copies into and out of staging buffers.
StoreContest& contest_for(const layout::Sequence& dst, const layout::Sequence& src, std::uint64_t run) {
  static std::array<std::array<StoreContest, 33>, 3> contests;
  return contests[dst.bytes() == src.bytes()  ? 0
                  : dst.bytes() < src.bytes() ? 1
                                              : 2][std::bit_width(run) / 2];
}

}  // namespace

void copy_on_cpu(const layout::Sequence& dst, const layout::Sequence& src, Move move) {
  for_each_stretch(dst, src, move, move.bytes, [](auto... stretch) { copy_cached(stretch...); });
}

void copy_chunk_on_cpu(const layout::Sequence& dst, const layout::Sequence& src, Move move) {
  static const CopyBytes stream = streaming_copy();
  const std::uint64_t run = std::min({dst.mean_run(), src.mean_run(), move.bytes});
  if (stream == nullptr || std::max(dst.bytes(), src.bytes()) < route::thresholds::streaming_copy ||
      run < route::thresholds::streaming_run) {
    return copy_on_cpu(dst, src, move);
  }
  StoreContest& contest = contest_for(dst, src, run);
  const bool streams = contest.should_stream();
  const auto start = os::Clock::now();
  if (streams) {
    for_each_stretch(dst, src, move, route::thresholds::prefetch_reach, stream);
    fence_streaming_stores();
  } else {
    copy_on_cpu(dst, src, move);
  }
  const os::Duration elapsed = os::Clock::now() - start;
  contest.record(streams, static_cast<double>(move.bytes) / static_cast<double>(elapsed.count() + 1));
}

}  // namespace peerlane::copier
