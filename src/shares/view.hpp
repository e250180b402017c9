#pragma once

#include <functional>
#include "shares/far_region.hpp"
#include "shares/leases.hpp"
#include "shares/region.hpp"
#include "shares/tenancy.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::shares {

/// A share that this side has opened.
struct FarShare {
  struct Entry {
    std::string name;
    std::shared_ptr<FarRegion> region;
    layout::Selection selection;
  };

  peers::SharedPeer peer;
  std::uint64_t id = 0;
  bool writable = false;
  bool is_bundle = false;
  /// Without one, only the owner may touch the memory.
  std::optional<HeldLease> lease{};
  std::vector<Entry> entries{};
  bool is_signal = false;
  /// Where the lease is from another machine. It may then be entered only under a claim.
  std::shared_ptr<Tenancy> tenancy{};

  /// Without a lease, only asking the owner tells for sure.
  bool is_known_revoked() const { return peer->is_lost() || (lease && lease->is_revoked()); }
};

/// A selection of near or far memory.
class View {
 public:
  explicit View(SharedRegion region) : selection_(region->whole()), region_(std::move(region)) {}
  View(std::shared_ptr<const FarShare> share, std::uint32_t entry)
      : selection_(share->entries[entry].selection), share_(std::move(share)), entry_(entry) {}

  /// Of a region of its own.
  static View of(const Tensor& tensor) {
    return View(std::make_shared<Region>(std::span(&tensor, 1), false));
  }

  View after(layout::Step step) const;
  /// A range of its bytes, in row-major order. Throws `std::out_of_range` unless it has them all.
  View bytes(std::uint64_t from, std::uint64_t count) const;
  /// `take`, by a near, contiguous list of `int32` or `int64` on a GPU, which is not read now.
  View taking(std::int64_t axis, const View& list) const;

  bool is_live() const { return recipe_ != nullptr; }
  std::vector<const View*> live_lists() const;
  /// The same view, with the lists as `read` finds them.
  View resolved(const std::function<std::vector<std::int64_t>(const View& list)>& read) const;

  const layout::Selection& selection() const { return selection_; }
  bool is_far() const { return share_ != nullptr; }
  Device device() const { return is_far() ? far_region().device() : region_->device(); }
  bool writable() const { return is_far() ? share_->writable : !region_->read_only(); }

  /// In the address space of the memory's owner.
  const layout::Segments& segments() const {
    return is_far() ? far_region().segments() : region_->segments();
  }

  // Of a near view.
  const SharedRegion& region() const { return region_; }

  // Of a far view.
  const std::shared_ptr<const FarShare>& share() const { return share_; }
  FarRegion& far_region() const { return *share_->entries[entry_].region; }
  /// How to name it to its owner.
  wire::Target target() const;

 private:
  struct Recipe;

  View(const View& from, layout::Selection selection);

  layout::Selection selection_;
  SharedRegion region_;
  std::shared_ptr<const FarShare> share_;
  std::uint32_t entry_ = 0;
  std::vector<std::shared_ptr<const layout::Step>> steps_;
  /// What its steps took, and so will take its owner.
  layout::Effort effort_;
  std::shared_ptr<const Recipe> recipe_;
};

}  // namespace peerlane::shares
