#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "shares/import.hpp"

namespace peerlane::shares {

/// A far region's segments, at addresses of this process.
struct Mapping {
  std::vector<std::shared_ptr<memory::Block>> blocks;
  std::vector<layout::Address> addresses;
};

/// A peer's region, as the peer described it.
class FarRegion {
 public:
  struct Attempt {
    /// Null if there is an obstacle, or if the region has been forgotten.
    std::shared_ptr<const Mapping> mapping;
    route::Obstacle obstacle;
  };

  /// Throws if the offers do not cover the segments.
  FarRegion(wire::Region description, const std::map<std::uint64_t, std::shared_ptr<Import>>& offers);

  /// In the owner's terms.
  Device device() const { return gpu_ ? Device::cuda(gpu_->index) : Device::cpu(); }
  const layout::Segments& segments() const { return segments_; }

  /// This process's number for the region's GPU, if it uses that GPU.
  std::optional<int> local_gpu();

  /// Maps it the first time. A failure is remembered, since trying again would slow every transfer.
  Attempt map();

  /// Drops the mapping. Transfers that are running keep theirs until they end. Gives the imports, which may
  /// repeat, for a caller who wants them to stay mapped.
  std::vector<std::shared_ptr<Import>> forget();

 private:
  std::optional<wire::Region::Gpu> gpu_;
  layout::Segments segments_;
  std::atomic<int> local_gpu_ = -1;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Import>> imports_;  ///< By segment.
  Attempt attempt_;
  bool forgotten_ = false;
};

}  // namespace peerlane::shares
