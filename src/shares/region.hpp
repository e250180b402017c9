#pragma once

#include <map>
#include <mutex>
#include <span>

#include "memory/inspect.hpp"
#include "memory/peer_access.hpp"
#include "peers/peer.hpp"
#include "sync/prerequisites.hpp"
#include "sync/turnstile.hpp"
#include "verbs/device.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::shares {

/// Near memory that has been registered. Dropping it runs the application's deleters, so never drop the last
/// reference under a lock.
class Region {
 public:
  /// `stacked`: the tensors lie along a new leading axis.
  Region(std::span<const Tensor> tensors, bool stacked);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { release(); }

  std::uint64_t id() const { return id_; }
  const layout::Selection& whole() const { return described_.whole; }
  const layout::Segments& segments() const { return described_.segments; }
  Device device() const { return whereabouts_.device(); }
  bool read_only() const { return read_only_; }
  std::span<const CurrentStream> stream_sources() const { return stream_sources_; }

  /// The one tensor that it was made of.
  Tensor tensor() const;

  /// Keeps `release` from being reached while a near transfer runs. Throws `Revoked` once it is shut.
  sync::Turnstile::Pass use();

  /// Throws `Revoked` if it is shut.
  void check_open() const;
  /// The same, and also if the GPU memory under it has been freed.
  void check_intact() const;
  /// For every copy: asks the driver only about memory that no owner keeps alive.
  void check_usable() const { has_owners_ ? check_open() : check_intact(); }

  /// Makes the driver calls that `announce` needs, so that the control thread does not have to.
  void prepare_offers();

  /// For a region that serves one transfer: peers may keep its allocations mapped for a while after it has
  /// gone, in case the same memory comes again.
  void keep_mappings() { keeps_mappings_ = true; }

  /// Describes it to a peer, unless that has been done. True if the peer is offered a mapping.
  bool announce(const peers::SharedPeer& peer);

  os::Place place() const;
  /// Registers the part of a segment around an address with a NIC, for as long as the region lasts. The
  /// caller must be keeping it from being released. Throws `Error` with the cause.
  verbs::Key key_at(verbs::Device& nic, std::size_t segment, layout::Address address,
                    verbs::Access access) const;

  void shut() { users_.shut(); }
  bool is_unused() const { return users_.is_empty(); }

  /// Has peers drop their mappings, cached ones too, and lets the tensors go. Nobody may be using it.
  void release();

  memory::Grants grants;

 private:
  struct Offers {
    std::vector<wire::Offer> distinct;
    std::vector<std::uint64_t> by_segment;
    route::Obstacle obstacle;
  };

  const Offers& offers_on(Lane lane);
  const Offers& offers_by_fabric();
  /// Null if no lane could map this memory for such a peer.
  const Offers* offers_for(const peers::Terms& terms);
  void lend(const peers::SharedPeer& peer);

  std::uint64_t id_;
  layout::Described described_;
  memory::Whereabouts whereabouts_;
  bool stacked_;
  bool read_only_;
  bool has_owners_;
  std::vector<CurrentStream> stream_sources_;
  sync::Turnstile users_;
  std::atomic<bool> keeps_mappings_ = false;
  mutable std::atomic<bool> has_keys_ = false;
  mutable std::once_flag placed_;
  mutable os::Place place_;

  mutable std::mutex mutex_;
  std::vector<Tensor> tensors_;
  std::map<Lane, Offers> offers_;
  std::optional<Offers> fabric_offers_;
  std::map<std::uint64_t, std::weak_ptr<peers::Peer>> announced_to_;  ///< By session.
};

using SharedRegion = std::shared_ptr<Region>;

/// The default ordering: the work queued so far on the current stream of each GPU region's framework.
void add_current_streams(sync::Prerequisites& prerequisites, std::span<const SharedRegion> regions);

}  // namespace peerlane::shares
