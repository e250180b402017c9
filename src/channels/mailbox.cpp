#include "channels/mailbox.hpp"

#include <fmt/core.h>

#include <atomic>

#include "memory/pinned_pool.hpp"
#include "peerlane/channel_handle.hpp"

namespace peerlane::channels {
namespace {

using detail::ChannelRefusal;

std::uint64_t load(std::uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

void store(std::uint64_t& word, std::uint64_t value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

}  // namespace

Mailbox::Mailbox(int gpu) : memory_(memory::make_pinned<Memory>(gpu)) {}

std::optional<Request> Mailbox::peek() const {
  Request& slot = memory_->shared.requests[done_ % detail::ChannelMailbox::capacity];
  return load(slot.number) == done_ + 1 ? std::optional(slot) : std::nullopt;
}

void Mailbox::mark_done() { store(memory_->shared.done, ++done_); }

void Mailbox::close() { store(memory_->shared.closed, 1); }

void Mailbox::stop() { store(memory_->shared.stopped, 1); }

std::optional<ChannelRefusal> Mailbox::refusal() const {
  ChannelRefusal& refusal = memory_->shared.refusal;
  const std::uint64_t cause = load(refusal.cause);
  if (cause == ChannelRefusal::none) return std::nullopt;
  return ChannelRefusal{cause, refusal.offset, refusal.bytes};
}

os::Failure explain(const ChannelRefusal& refusal, std::uint64_t near_bytes, std::uint64_t far_bytes) {
  using Kind = os::Failure::Kind;
  if (refusal.cause == ChannelRefusal::wrong_version) {
    return {Kind::unsupported,
            fmt::format("a kernel takes its channel handle for another version than {}; compile it again "
                        "with this library's peerlane/device.cuh",
                        DeviceChannel::current_version)};
  }
  if (refusal.cause == ChannelRefusal::misaligned) {
    return {Kind::other,
            fmt::format("a kernel named the word at offset {}, which is no multiple of 8", refusal.offset)};
  }
  const bool is_near = refusal.cause == ChannelRefusal::near_range;
  return {
      Kind::other,
      fmt::format("a kernel's {} bytes at offset {} are out of range: the channel's {} memory has {}",
                  refusal.bytes, refusal.offset, is_near ? "near" : "far", is_near ? near_bytes : far_bytes)};
}

}  // namespace peerlane::channels
