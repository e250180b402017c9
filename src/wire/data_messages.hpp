#pragma once

// What a data channel carries. One side asks and the other serves, a chunk at a time:
//
//   get:  ChunkRequest ->   <- Verdict, and if that is good: the bytes, Verdict
//   put:  ChunkRequest, the bytes ->   <- Verdict
//
// Once begun, the bytes are sent in full. An owner that must stop pads or discards the rest, and says so in
// the last verdict.
//
// A channel of the cuda_ipc lane begins with  RelayBuffer ->  <- Verdict.  If that is good, the bytes cross
// the buffer and not the channel:
//
//   get:  ChunkRequest ->   the owner packs   <- Verdict, and if that is good the asker unpacks
//   put:  the asker packs   ChunkRequest ->   the owner unpacks   <- Verdict
//
// Between two GPUs the buffer is the owner's, and the channel begins  WantBuffer ->  <- RelayBuffer  Verdict
// ->. If the buffer is for a trial, each step of that is  PatternRequest ->  <- PatternResult.

#include "layout/sequence.hpp"
#include "route/route.hpp"
#include "wire/frame.hpp"
#include "wire/secrets.hpp"

namespace peerlane::wire {

/// A far view: an entry of a share, and what was done to it.
struct Target {
  std::uint64_t share = 0;
  std::uint32_t entry = 0;
  std::vector<layout::Step> steps;
  /// What replaying it takes. It does not travel.
  std::int64_t effort = 0;
  auto fields() { return std::tie(share, entry, steps); }
};

/// The offsets that an owner works out for one request, beyond as many as its index lists and pieces bring.
constexpr std::int64_t max_served_effort = 2 * layout::max_table_entries;

/// What an owner spends on these at most.
layout::Effort allowance_for(std::span<const Target> targets);

/// The owner's half: appends what the target selects of the view that was shared. Throws if a step does not
/// fit.
void replay(const Target& target, layout::Selection shared, std::span<const layout::Address> segments,
            layout::Effort& effort, layout::Sequence& sequence);

/// The asker's: throws `Unsupported` if these are beyond the limits of one request.
void check_servable(std::span<const Target> targets);

/// How a chunk's bytes travel. rdma_messages.hpp has the last two.
enum class Carriage : std::uint8_t { in_channel, packed, one_sided };

constexpr Carriage last_of(Carriage) { return Carriage::one_sided; }

struct ChunkRequest {
  static constexpr Type type = Type::chunk_request;
  static constexpr std::uint64_t max_bytes = 256 << 20;
  route::Direction direction{};
  std::uint64_t transfer = 0;
  /// The chunk, as positions in the targets laid end to end.
  std::uint64_t from = 0;
  std::uint64_t bytes = 0;
  /// Left out if the channel's last request was for the same transfer.
  std::vector<Target> targets{};
  /// For the owner's part of the copy.
  route::SmLimit sms{};
  Carriage carriage = Carriage::in_channel;
  auto fields() { return std::tie(direction, transfer, from, bytes, targets, sms, carriage); }
};

/// GPU memory of one side, for the other to map.
struct RelayBuffer {
  static constexpr Type type = Type::relay_buffer;
  Bits128 gpu{};  ///< Its UUID.
  /// 0 if none could be allocated.
  std::uint64_t size = 0;
  os::SharedFd attached{};
  auto fields() { return std::tie(gpu, size); }
};

struct WantBuffer {
  static constexpr Type type = Type::want_buffer;
  Bits128 gpu{};
  /// For a trial, how long each of the owner's copies may take. Otherwise 0.
  std::uint32_t trial_milliseconds = 0;
  auto fields() { return std::tie(gpu, trial_milliseconds); }
};

/// Has the owner fill its buffer with a pattern, or check it for one.
struct PatternRequest {
  static constexpr Type type = Type::pattern_request;
  std::uint64_t seed = 0;
  bool checks = false;
  auto fields() { return std::tie(seed, checks); }
};

struct PatternResult {
  static constexpr Type type = Type::pattern_result;
  std::uint64_t wrong_bytes = 0;
  std::optional<os::Failure> failure{};
  auto fields() { return std::tie(wrong_bytes, failure); }
};

struct Verdict {
  static constexpr Type type = Type::verdict;
  std::optional<os::Failure> failure{};
  auto fields() { return std::tie(failure); }
};

}  // namespace peerlane::wire
