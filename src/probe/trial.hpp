#pragma once

// A driver may claim peer access that ACS or an IOMMU then garbles or drops. So a pattern goes first.

#include <functional>

#include "cuda/driver.hpp"
#include "peerlane/peer_access.hpp"
#include "probe/pattern_buffer.hpp"

namespace peerlane::probe {

/// One GPU's use of the memory of another.
struct Trial {
  int gpu = 0;
  cuda::Uuid owner{};
  std::string owner_name;
  /// `automatic` tries both reading and writing.
  PeerMode mode = PeerMode::automatic;
  /// For each copy.
  os::Duration patience{};
  /// Makes the buffer on the owner.
  std::function<std::unique_ptr<TrialTarget>()> make_target;
  /// Whether the driver or NVML says that there is peer access. If not, being refused is no surprise.
  bool is_claimed = true;

  /// Between two GPUs of this process, whose peer access the caller holds.
  static Trial between(int gpu, int owner, PeerMode mode, os::Duration patience);
};

/// What is on record against the pair, in either direction. It tries nothing.
std::optional<PeerTrial> known_fault(const Trial& trial);

/// The verdict on record, or else that of trying now. One that could not be reached is kept only for a while.
PeerTrial verdict_of(const Trial& trial);

/// Tries now, and replaces the verdict on record.
PeerTrial try_anew(const Trial& trial);

/// A copy that stalled and has ended since may only have waited for the GPU, so its pair is tried again.
void forget_ended_stalls();

void forget_verdicts();

}  // namespace peerlane::probe
