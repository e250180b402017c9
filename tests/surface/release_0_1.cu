// A kernel written against release 0.1. It must compile unchanged against every later one.

#include <cstddef>

#include "peerlane/device.cuh"

using namespace peerlane;

__global__ void use_every_call(DeviceChannel channel, DeviceSignal counter, bool* went_well) {
  unsigned long word = channel.near_bytes + channel.far_bytes;
  bool ok = put(channel, 0, 8, 16) && get(channel, 8, 0, 16) && signal(channel) && signal(channel, 2);
  ok = ok && wait(channel, 3) && flush(channel) && wait(counter, 1);
  ok = ok && put_word(channel, 0, word) && wait_word(channel, 0, word);
  const HeldChannel held(channel);
  ok = ok && held.check() && put(held, 0, 8, 16) && wait(held, 4) && *channel.near != 0;
  ok = ok && block::put(channel, 0, 8, 16) && block::get(channel, 8, 0, 16) && block::signal(channel);
  ok = ok && block::signal(channel, 2) && block::wait(channel, 7) && block::flush(channel);
  *went_well = ok && block::wait(counter, 2);
}

// A kernel that is compiled already has these built in. To change one, raise the handle's version.
static_assert(DeviceSignal::current_version == 1 && sizeof(DeviceSignal) == 24);
static_assert(offsetof(DeviceSignal, value) == 8 && offsetof(DeviceSignal, broken) == 16);

static_assert(DeviceChannel::current_version == 1 && sizeof(DeviceChannel) == 88);
static_assert(offsetof(DeviceChannel, near) == 8 && offsetof(DeviceChannel, near_bytes) == 16 &&
              offsetof(DeviceChannel, far_bytes) == 24 && offsetof(DeviceChannel, mailbox) == 32 &&
              offsetof(DeviceChannel, counters) == 40 && offsetof(DeviceChannel, posted) == 48 &&
              offsetof(DeviceChannel, far) == 72 && offsetof(DeviceChannel, far_counters) == 80);

using detail::ChannelCounters, detail::ChannelMailbox, detail::ChannelRefusal, detail::ChannelRequest;

static_assert(offsetof(ChannelCounters, gate) == 128 && offsetof(ChannelCounters, tickets) == 256 &&
              offsetof(ChannelCounters, refusals) == 264 && ChannelCounters::gate_shut == 1UL << 32);
static_assert(offsetof(ChannelMailbox, closed) == 64 && offsetof(ChannelMailbox, stopped) == 72 &&
              offsetof(ChannelMailbox, done) == 80 && offsetof(ChannelMailbox, requests) == 128 &&
              ChannelMailbox::capacity == 256);
static_assert(offsetof(ChannelRequest, kind) == 8 && offsetof(ChannelRequest, far_offset) == 16 &&
              offsetof(ChannelRequest, operand) == 24 && offsetof(ChannelRequest, bytes) == 32 &&
              sizeof(ChannelRequest) == 64);
static_assert(ChannelRequest::get == 1 && ChannelRequest::put_word == 2 && ChannelRequest::signal == 3);
static_assert(offsetof(ChannelRefusal, offset) == 8 && offsetof(ChannelRefusal, bytes) == 16);
static_assert(ChannelRefusal::wrong_version == 1 && ChannelRefusal::near_range == 2 &&
              ChannelRefusal::far_range == 3 && ChannelRefusal::misaligned == 4 &&
              ChannelRefusal::closed == 5);
