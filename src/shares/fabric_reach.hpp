#pragma once

#include <map>
#include <mutex>

#include "shares/far_region.hpp"

namespace peerlane::shares {

/// Whether the GPUs of this process reach the memory of one peer on another machine. Only importing tells,
/// and an import that fails is slow, so the first speaks for the rest.
class FabricReach {
 public:
  /// Being refused is unexpected only where the two are known to be of one NVLink domain.
  FarRegion::Attempt map(FarRegion& region, int gpu);

 private:
  std::mutex mutex_;
  /// By GPU. Without a cause once it has reached any of that memory.
  std::map<int, route::Obstacle> known_;
};

}  // namespace peerlane::shares
