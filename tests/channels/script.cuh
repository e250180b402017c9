#pragma once

// The kernel's body. nvcc compiles it for a real GPU, and the host's compiler for the simulated one.

#include "channels/script.hpp"
#include "peerlane/device.cuh"

namespace peerlane::test {

PEERLANE_DEVICE char pattern(unsigned long seed, unsigned long index) {
  return static_cast<char>(((seed << 32) + index) * 0x9e3779b97f4a7c15 >> 56);
}

PEERLANE_DEVICE bool fill_or_check(const DeviceChannel& channel, const Call& call, detail::Member member) {
  bool right = true;
  for (unsigned long i = member.rank; i < call.bytes; i += member.size) {
    char& byte = channel.near[call.near + i];
    if (call.kind == Call::fill) byte = pattern(call.value, i);
    right = right && byte == pattern(call.value, i);
  }
  return right;
}

template <class Handle>
PEERLANE_DEVICE bool call_as_thread(const Handle& channel, const Script& script, const Call& call) {
  unsigned long word = call.value - 1;
  switch (call.kind) {
    case Call::put:
      return put(channel, call.far, call.near, call.bytes);
    case Call::get:
      return get(channel, call.near, call.far, call.bytes);
    case Call::signal:
      return signal(channel, call.value);
    case Call::wait:
      return wait(channel, call.value);
    case Call::flush:
      return flush(channel);
    case Call::put_word:
      return put_word(channel, call.far, call.value);
    case Call::wait_word:
      return wait_word(channel, call.near, word) && word == call.value;
    case Call::wait_signal:
      return wait(script.signal, call.value);
    default:
      return fill_or_check(channel, call, {0, 1});
  }
}

PEERLANE_DEVICE bool call_as_block(const DeviceChannel& channel, const Script& script, const Call& call) {
  // Threads fill and check other bytes than they copy, so that a missing barrier shows.
  const detail::Member reversed{detail::block_size() - 1 - detail::block_rank(), detail::block_size()};
  switch (call.kind) {
    case Call::put:
      return block::put(channel, call.far, call.near, call.bytes);
    case Call::get:
      return block::get(channel, call.near, call.far, call.bytes);
    case Call::signal:
      return block::signal(channel, call.value);
    case Call::wait:
      return block::wait(channel, call.value);
    case Call::flush:
      return block::flush(channel);
    case Call::wait_signal:
      return block::wait(script.signal, call.value);
    case Call::fill:
      return fill_or_check(channel, call, reversed);
    case Call::check:
      return !detail::block_any(!fill_or_check(channel, call, reversed));
    default:
      return false;
  }
}

template <class Make>
PEERLANE_DEVICE unsigned long count_successes(const Script& script, Make make) {
  if (detail::block_rank() == 0) detail::store_for_host(&script.report->started, 1);
  unsigned long succeeded = 0;
  for (unsigned round = 0; round < script.rounds; ++round) {
    for (unsigned i = 0; i < Script::max_calls && script.calls[i].kind != Call::none; ++i, ++succeeded) {
      Call call = script.calls[i];
      call.far += detail::block_rank() * script.stride;
      call.near += detail::block_rank() * script.stride;
      if (call.kind != Call::signal) call.value += round;
      if (!make(call)) return succeeded;
    }
  }
  return succeeded;
}

PEERLANE_DEVICE void follow(const Script& script) {
  const DeviceChannel& channel = script.channel;
  unsigned long& succeeded = script.report->succeeded[detail::block_rank()];
  if (script.caller == Caller::block) {
    succeeded =
        count_successes(script, [&](const Call& call) { return call_as_block(channel, script, call); });
  } else if (script.caller == Caller::held_thread) {
    const HeldChannel held(channel);
    succeeded = count_successes(script, [&](const Call& call) { return call_as_thread(held, script, call); });
  } else {
    succeeded =
        count_successes(script, [&](const Call& call) { return call_as_thread(channel, script, call); });
  }
}

}  // namespace peerlane::test
