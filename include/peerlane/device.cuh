#pragma once

// Channels and signals inside a kernel, under nvcc or NVRTC. docs/channels.md is the manual.
//
// Offsets and sizes are in bytes. A call returns false if it is out of range, and then changes nothing; or if
// either end is closed or the peer is lost. `Channel::error` then tells the host why.

#include "peerlane/detail/channel_steps.cuh"

namespace peerlane {

/// Keeps the far memory from being taken away, for as long as it lives. Each call that is given a plain
/// `DeviceChannel` makes one; a thread that makes many calls saves time by making it once. Neither end
/// finishes closing while there is one, so let it go when a call fails.
class HeldChannel : public DeviceChannel {
 public:
  PEERLANE_DEVICE HeldChannel(const DeviceChannel& channel)
      : DeviceChannel(channel), entered_(detail::enter(channel)) {}
  HeldChannel(const HeldChannel&) = delete;
  HeldChannel& operator=(const HeldChannel&) = delete;
  PEERLANE_DEVICE ~HeldChannel() {
    if (entered_) detail::leave(*this);
  }

  /// False if the channel was closed first.
  PEERLANE_DEVICE bool check() const { return entered_ || detail::refuse_entry(*this); }

 private:
  bool entered_;
};

// One thread makes each of these calls. Any number of threads may use a channel at once.

/// Copies near memory to far. It may return first: leave the source alone until `flush`.
PEERLANE_DEVICE bool put(const HeldChannel& channel, unsigned long far_offset, unsigned long near_offset,
                         unsigned long bytes) {
  if (!channel.check() || !detail::check_ranges(channel, far_offset, near_offset, bytes)) return false;
  return detail::copy(channel, detail::ChannelRequest::put, far_offset, near_offset, bytes, {0, 1});
}

/// Copies far memory to near, and returns once it is there.
PEERLANE_DEVICE bool get(const HeldChannel& channel, unsigned long near_offset, unsigned long far_offset,
                         unsigned long bytes) {
  if (!channel.check() || !detail::check_ranges(channel, far_offset, near_offset, bytes)) return false;
  return detail::copy(channel, detail::ChannelRequest::get, far_offset, near_offset, bytes, {0, 1});
}

/// Raises the far end's count of signals, after this thread's earlier puts have landed.
PEERLANE_DEVICE bool signal(const HeldChannel& channel, unsigned long count = 1) {
  if (!channel.check()) return false;
  if (!detail::is_direct(channel))
    return detail::request(channel, detail::ChannelRequest::signal, 0, count, 0);
  detail::add(&channel.far_counters->arrivals, count);
  return true;
}

/// Waits until the far end has signalled `count` times since the channel was made.
PEERLANE_DEVICE bool wait(const DeviceChannel& channel, unsigned long count) {
  using namespace detail;
  if (!is_usable(channel)) return false;
  while (true) {
    PEERLANE_DEVICE_ROLLED
    for (unsigned look = 0; look < looks_at_gpu; ++look) {
      const unsigned long arrivals = load(&channel.counters->arrivals);
      if (arrivals >= count) return true;
      if (arrivals == 0) break;  // The far end may not be direct.
    }
    if (has_arrived(channel, count)) return true;
    if (is_closed(channel)) return has_arrived(channel, count) || refuse(channel, ChannelRefusal::closed);
    pause();
  }
}

/// Waits until this thread's earlier puts have landed.
PEERLANE_DEVICE bool flush(const DeviceChannel& channel) {
  if (!detail::is_usable(channel)) return false;
  if (!detail::is_direct(channel))
    return detail::await_done(channel, detail::load(&channel.counters->tickets));
  detail::fence();
  return true;
}

/// Writes one word in one piece, at a multiple of 8. With `wait_word` it is the quickest message, since it
/// needs no signal. It may overtake earlier puts, unless `flush` comes between.
PEERLANE_DEVICE bool put_word(const HeldChannel& channel, unsigned long far_offset, unsigned long word) {
  using namespace detail;
  if (!channel.check() || !check_far(channel, far_offset, sizeof word) || !check_aligned(channel, far_offset))
    return false;
  if (!is_direct(channel)) return request(channel, ChannelRequest::put_word, far_offset, word, sizeof word);
  store_unordered(reinterpret_cast<unsigned long*>(channel.far + far_offset), word);
  return true;
}

/// Waits until a word of near memory differs from `word`, and then sets `word` to it.
PEERLANE_DEVICE bool wait_word(const DeviceChannel& channel, unsigned long near_offset, unsigned long& word) {
  using namespace detail;
  if (!is_usable(channel) || !check_near(channel, near_offset, sizeof word) ||
      !check_aligned(channel, near_offset)) {
    return false;
  }
  const unsigned long* watched = reinterpret_cast<const unsigned long*>(channel.near + near_offset);
  for (bool closed = false;; closed = is_closed(channel)) {
    PEERLANE_DEVICE_ROLLED
    for (unsigned look = 0; look < looks_at_gpu; ++look) {
      const unsigned long seen = load_from_host(watched);
      if (seen == word) continue;
      word = seen;
      return true;
    }
    if (closed) return refuse(channel, ChannelRefusal::closed);
  }
}

/// Waits until a signal has reached `value`. False if its peers are lost or its context is closed first.
PEERLANE_DEVICE bool wait(const DeviceSignal& signal, unsigned long value) {
  if (signal.version != DeviceSignal::current_version || signal.value == nullptr) return false;
  while (detail::load_from_host(signal.value) < value) {
    if (detail::load_from_host(signal.broken) != 0) return detail::load_from_host(signal.value) >= value;
    detail::pause();
  }
  return true;
}

/// The same calls for a whole block. Every thread of it makes the call, with the same arguments, and gets the
/// same result. Each call comes after what any of them did before, and before what they do next.
namespace block {

PEERLANE_DEVICE bool put(const DeviceChannel& channel, unsigned long far_offset, unsigned long near_offset,
                         unsigned long bytes) {
  return detail::copy_as_block(channel, detail::ChannelRequest::put, far_offset, near_offset, bytes);
}

PEERLANE_DEVICE bool get(const DeviceChannel& channel, unsigned long near_offset, unsigned long far_offset,
                         unsigned long bytes) {
  return detail::copy_as_block(channel, detail::ChannelRequest::get, far_offset, near_offset, bytes);
}

PEERLANE_DEVICE bool signal(const DeviceChannel& channel, unsigned long count = 1) {
  return detail::by_first_thread([&] { return peerlane::signal(channel, count); });
}

PEERLANE_DEVICE bool wait(const DeviceChannel& channel, unsigned long count) {
  return detail::by_first_thread([&] { return peerlane::wait(channel, count); });
}

PEERLANE_DEVICE bool flush(const DeviceChannel& channel) {
  return detail::by_first_thread([&] { return peerlane::flush(channel); });
}

PEERLANE_DEVICE bool wait(const DeviceSignal& signal, unsigned long value) {
  return detail::by_first_thread([&] { return peerlane::wait(signal, value); });
}

}  // namespace block
}  // namespace peerlane
