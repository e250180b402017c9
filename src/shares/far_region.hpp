#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/block.hpp"
#include "peers/peer.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::shares {

/// An allocation that a peer has offered. A process has one of these for each, however many regions and
/// contexts refer to it, and maps it on first use.
class Import {
 public:
  static std::shared_ptr<Import> of(const peers::Terms& owner, wire::Offer offer);

  explicit Import(wire::Offer offer) : offer_(std::move(offer)) {}

  bool contains(memory::Address address, std::uint64_t size) const;
  std::uint64_t offset_of(memory::Address address) const { return address - offer_.address; }

  std::shared_ptr<memory::Block> map(int gpu);

 private:
  std::mutex mutex_;
  wire::Offer offer_;
  std::shared_ptr<memory::Block> block_;
};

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

  /// Drops the mapping. Transfers that are running keep theirs until they end.
  void forget();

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
