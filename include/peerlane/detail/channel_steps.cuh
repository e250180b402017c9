#pragma once

// The steps that the calls of `peerlane/device.cuh` are made of.

#include "peerlane/channel_handle.hpp"
#include "peerlane/detail/channel_memory.hpp"
#include "peerlane/detail/copy_bytes.cuh"

namespace peerlane {
namespace detail {

/// A look at host memory takes as long as several round trips, so a wait looks this often at the GPU's first.
constexpr unsigned looks_at_gpu = 256;

/// Tells the host why a call fails, if it is the first to. Returns false.
PEERLANE_DEVICE bool refuse(const DeviceChannel& channel, ChannelRefusal::Cause cause,
                            unsigned long offset = 0, unsigned long bytes = 0) {
  if (fetch_add(&channel.counters->refusals, 1) != 0) return false;
  ChannelRefusal& refusal = channel.mailbox->refusal;
  refusal.offset = offset;
  refusal.bytes = bytes;
  store_for_host(&refusal.cause, cause);
  return false;
}

PEERLANE_DEVICE bool is_usable(const DeviceChannel& channel) {
  if (channel.mailbox == nullptr) return false;
  if (channel.version == DeviceChannel::current_version) return true;
  store_for_host(&channel.mailbox->refusal.cause, ChannelRefusal::wrong_version);
  return false;
}

PEERLANE_DEVICE bool is_direct(const DeviceChannel& channel) { return channel.far != nullptr; }

PEERLANE_DEVICE bool fits(unsigned long offset, unsigned long bytes, unsigned long size) {
  return offset <= size && bytes <= size - offset;
}

PEERLANE_DEVICE bool check_near(const DeviceChannel& channel, unsigned long offset, unsigned long bytes) {
  return fits(offset, bytes, channel.near_bytes) ||
         refuse(channel, ChannelRefusal::near_range, offset, bytes);
}

PEERLANE_DEVICE bool check_far(const DeviceChannel& channel, unsigned long offset, unsigned long bytes) {
  return fits(offset, bytes, channel.far_bytes) || refuse(channel, ChannelRefusal::far_range, offset, bytes);
}

PEERLANE_DEVICE bool check_ranges(const DeviceChannel& channel, unsigned long far_offset,
                                  unsigned long near_offset, unsigned long bytes) {
  return check_far(channel, far_offset, bytes) && check_near(channel, near_offset, bytes);
}

PEERLANE_DEVICE bool check_aligned(const DeviceChannel& channel, unsigned long offset) {
  return offset % sizeof(unsigned long) == 0 || refuse(channel, ChannelRefusal::misaligned, offset);
}

PEERLANE_DEVICE void leave(const DeviceChannel& channel) {
  if (is_direct(channel)) add(&channel.counters->gate, ~0UL);
}

/// While a thread is inside, a direct end keeps its lease and its mapping. False once it is being closed.
PEERLANE_DEVICE bool enter(const DeviceChannel& channel) {
  if (!is_usable(channel)) return false;
  if (!is_direct(channel) || fetch_add(&channel.counters->gate, 1) < ChannelCounters::gate_shut) return true;
  leave(channel);
  return false;
}

/// For a call that could not enter. Returns false.
PEERLANE_DEVICE bool refuse_entry(const DeviceChannel& channel) {
  return is_usable(channel) && refuse(channel, ChannelRefusal::closed);
}

PEERLANE_DEVICE bool is_closed(const DeviceChannel& channel) {
  return load_from_host(&channel.mailbox->closed) != 0;
}

/// Waits until the host thread has carried out that many requests.
PEERLANE_DEVICE bool await_done(const DeviceChannel& channel, unsigned long count) {
  const ChannelMailbox& mailbox = *channel.mailbox;
  while (load_from_host(&mailbox.done) < count) {
    if (load_from_host(&mailbox.stopped) != 0)
      return load_from_host(&mailbox.done) >= count || refuse(channel, ChannelRefusal::closed);
    pause();
  }
  return true;
}

/// Queues a request for the host thread, once there is room. Waits for a get to be carried out.
PEERLANE_DEVICE bool request(const DeviceChannel& channel, ChannelRequest::Kind kind,
                             unsigned long far_offset, unsigned long operand, unsigned long bytes) {
  if (is_closed(channel)) return refuse(channel, ChannelRefusal::closed);
  const unsigned long number = fetch_add(&channel.counters->tickets, 1) + 1;
  if (number > ChannelMailbox::capacity && !await_done(channel, number - ChannelMailbox::capacity))
    return false;
  ChannelRequest& slot = channel.mailbox->requests[(number - 1) % ChannelMailbox::capacity];
  slot.kind = kind;
  slot.far_offset = far_offset;
  slot.operand = operand;
  slot.bytes = bytes;
  store_for_host(&slot.number, number);
  return kind != ChannelRequest::get || await_done(channel, number);
}

/// A put or a get that has been checked. Only on a direct end do several threads share one.
PEERLANE_DEVICE bool copy(const DeviceChannel& channel, ChannelRequest::Kind kind, unsigned long far_offset,
                          unsigned long near_offset, unsigned long bytes, Member member) {
  if (!is_direct(channel)) return request(channel, kind, far_offset, near_offset, bytes);
  char* far = channel.far + far_offset;
  char* near = channel.near + near_offset;
  const bool is_put = kind == ChannelRequest::put;
  copy_bytes(is_put ? far : near, is_put ? near : far, bytes, member);
  return true;
}

/// Has one thread make a call for its whole block.
template <class Call>
PEERLANE_DEVICE bool by_first_thread(Call call) {
  block_barrier();
  return block_any(block_rank() == 0 && call());
}

PEERLANE_DEVICE bool copy_as_block(const DeviceChannel& channel, ChannelRequest::Kind kind,
                                   unsigned long far_offset, unsigned long near_offset, unsigned long bytes) {
  const bool admitted = by_first_thread([&] {
    if (!is_usable(channel) || !check_ranges(channel, far_offset, near_offset, bytes)) return false;
    if (!is_direct(channel)) return request(channel, kind, far_offset, near_offset, bytes);
    return enter(channel) || refuse_entry(channel);
  });
  if (!admitted || !is_direct(channel)) return admitted;
  copy(channel, kind, far_offset, near_offset, bytes, {block_rank(), block_size()});
  block_barrier();
  if (block_rank() == 0) leave(channel);
  return true;
}

PEERLANE_DEVICE bool has_arrived(const DeviceChannel& channel, unsigned long count) {
  return load(&channel.counters->arrivals) + load_from_host(channel.posted.value) >= count;
}

}  // namespace detail
}  // namespace peerlane
