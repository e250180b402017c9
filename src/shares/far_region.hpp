#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/peer_access.hpp"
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
    /// The obstacle is that the driver keeps the GPU from the memory.
    bool is_unreachable = false;
  };

  /// Throws if the offers do not cover the segments.
  FarRegion(wire::Region description, const std::map<std::uint64_t, std::shared_ptr<Import>>& offers);

  /// In the owner's terms.
  Device device() const { return gpu_ ? Device::cuda(gpu_->index) : Device::cpu(); }
  const layout::Segments& segments() const { return segments_; }
  /// On its owner's machine.
  const os::Place& place() const { return place_; }

  /// This process's number for the region's GPU, if it uses that GPU.
  std::optional<int> local_gpu();

  /// The same, whether or not it uses it. Nothing if that GPU is hidden from it, or on another machine.
  std::optional<int> visible_gpu();
  /// Only of GPU memory.
  const wire::Bits128& uuid() const { return gpu_->uuid; }
  /// Of memory on another machine. Empty if unknown.
  const std::string& nvlink_domain() const { return domain_; }

  /// Maps it the first time. A failure is remembered, since trying again would slow every transfer.
  /// GPU memory is mapped for `user` to touch, which by default is `local_gpu`.
  Attempt map(std::optional<int> user = {});

  /// Drops the mappings. Transfers that are running keep theirs until they end. Gives the imports, which may
  /// repeat, for a caller who wants them to stay mapped.
  std::vector<std::shared_ptr<Import>> forget();

  /// For the `local` lane, where the memory is this process's own.
  memory::Grants grants;

 private:
  std::optional<wire::Region::Gpu> gpu_;
  layout::Segments segments_;
  std::string domain_;
  os::Place place_;
  std::atomic<int> local_gpu_ = -1;
  std::atomic<int> visible_gpu_ = -1;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Import>> imports_;  ///< By segment.
  route::Obstacle obstacle_;                      ///< In the way of every user.
  std::map<int, Attempt> attempts_;               ///< By user.
  bool forgotten_ = false;
};

}  // namespace peerlane::shares
