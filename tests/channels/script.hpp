#pragma once

// What the tests' one kernel is told to do.

#include "peerlane/channel_handle.hpp"

namespace peerlane::test {

struct Call {
  enum Kind {
    none,
    put,
    get,
    signal,
    wait,
    flush,
    put_word,
    wait_word,    ///< Fails unless the word changes to `value`.
    wait_signal,  ///< For the script's `DeviceSignal`.
    fill,         ///< Near memory, with the pattern of `value`.
    check,        ///< Fails unless near memory has that pattern.
  };

  Kind kind = none;
  unsigned long far = 0;
  unsigned long near = 0;
  unsigned long bytes = 0;
  /// A count, a word or a seed. It grows by one a round, except in `signal`.
  unsigned long value = 1;
};

enum class Caller {
  thread,       ///< Each thread makes every call.
  held_thread,  ///< The same, on one `HeldChannel`.
  block,
};

constexpr unsigned max_threads = 256;

/// In pinned memory.
struct Report {
  unsigned long started;
  /// How many calls each thread made before one failed.
  unsigned long succeeded[max_threads];
};

struct Script {
  static constexpr unsigned max_calls = 12;

  Call calls[max_calls]{};
  Caller caller = Caller::thread;
  unsigned threads = 1;
  unsigned rounds = 1;
  /// Each thread's offsets lie this far beyond those of the one before.
  unsigned long stride = 0;
  /// Added to the handles' versions.
  unsigned long version_skew = 0;

  DeviceChannel channel{};
  DeviceSignal signal{};
  Report* report = nullptr;
};

}  // namespace peerlane::test
