#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "route/lanes.hpp"

namespace peerlane::route {

enum class Residence : std::uint8_t { pageable, pinned, gpu };

enum class Direction : std::uint8_t { get, put };

/// How near the owner of the far memory is. For `here`, both sides are near, and the source stands as far.
enum class Distance : std::uint8_t { here, same_process, same_machine, network };

/// How a lane is used.
enum class Way : std::uint8_t {
  mapped,    ///< The copier works on the far memory directly.
  accessed,  ///< The lane reads far runs without the owner's help.
  served,    ///< The owner's threads carry the bytes over a channel.
};

/// Why something cannot be done. An empty cause means that it can.
struct Obstacle {
  std::string cause;
  /// True if users would have expected it to work, so that going round it is a fallback.
  bool unexpected = false;
};

/// What a transfer finds out about its route only once it is under way.
struct Remark {
  std::string reason;
  bool is_fallback = false;
  /// Bytes that were meant for `rdma` and went by `tcp`.
  std::uint64_t diverted_bytes = 0;
};

struct Crossing;

/// Of a whole transfer.
struct Size {
  std::uint64_t bytes = 0;
  std::uint64_t far_runs = 0;
};

struct Facts {
  Distance distance = Distance::here;
  Direction direction = Direction::get;
  Residence near = Residence::pageable;
  Residence far = Residence::pageable;
  /// Both sides are on GPUs, and not on the same one.
  bool two_gpus = false;
  LaneSet own_lanes{};
  LaneSet peer_lanes{};
  Size size{};
  bool can_read_process = false;
  Obstacle mapping{};
  /// Between two GPUs. It is chosen only where a lane could use peer access.
  std::shared_ptr<const Crossing> crossing{};
  /// The owner is on another machine, and has offered the far memory by fabric handle.
  bool has_fabric_handle = false;
  /// Empty if both sides have RDMA ports that might reach each other. The peer's terms keep the text.
  std::string_view against_rdma = "there is no RDMA device";
  /// An option shows that it was meant to work.
  bool expects_rdma = false;
  bool is_encrypted = false;

  /// Whether the near GPU can use a buffer on the far one.
  bool can_share_gpu_buffer() const;
};

struct Choice {
  Lane lane = Lane::local;
  Way way = Way::mapped;
  bool fallback = false;

  friend bool operator==(Choice, Choice) = default;
};

/// The fastest path that the facts allow. Throws `Unsupported`, with every reason, if there is none.
Choice choose(const Facts& facts);

/// The same choice, in words.
Route explain(const Facts& facts);

/// The lane on which an owner offers its memory for mapping to such a peer.
Lane mapping_lane(Distance distance, LaneSet common, bool on_gpu);

}  // namespace peerlane::route
