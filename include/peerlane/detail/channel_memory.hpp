#pragma once

// The memory that kernels and the library share for one end of a channel. All of it starts at zero.

namespace peerlane {
namespace detail {

/// In GPU memory, since atomics do not cross PCIe. Each busy word has a cache line of its own.
struct ChannelCounters {
  /// The host sets the upper half of `gate`, and then waits for the lower half to reach zero.
  static constexpr unsigned long gate_shut = 1UL << 32;

  /// The signals of a direct far end.
  alignas(128) unsigned long arrivals;
  /// Counts the threads of a direct end that may touch the far memory.
  alignas(128) unsigned long gate;
  /// Counts the requests of any other end.
  alignas(128) unsigned long tickets;
  unsigned long refusals;
};

/// Why a kernel's call was refused.
struct ChannelRefusal {
  enum Cause : unsigned long { none, wrong_version, near_range, far_range, misaligned, closed };

  /// Written last. It comes first in every version.
  unsigned long cause;
  unsigned long offset;
  unsigned long bytes;
};

struct alignas(64) ChannelRequest {
  enum Kind : unsigned long { put, get, put_word, signal };

  /// Written last: one more than its ticket.
  unsigned long number;
  unsigned long kind;
  unsigned long far_offset;
  /// The near offset, the word or the count.
  unsigned long operand;
  unsigned long bytes;
};

/// In pinned host memory.
struct ChannelMailbox {
  static constexpr unsigned long capacity = 256;

  /// The first one.
  ChannelRefusal refusal;
  /// No more requests are taken, and no more signals will come.
  alignas(64) unsigned long closed;
  /// The host thread will carry out no more requests, and touches near memory no more.
  unsigned long stopped;
  /// How many requests it has carried out.
  unsigned long done;
  ChannelRequest requests[capacity];
};

}  // namespace detail
}  // namespace peerlane
