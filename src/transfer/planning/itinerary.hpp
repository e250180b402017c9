#pragma once

#include "copier/operand.hpp"
#include "transfer/planning/pairs.hpp"

namespace peerlane::transfer {

/// The pairs of a transfer that go the same way, to or from one peer.
struct Leg {
  /// Null if both sides are near; the source then stands as far.
  peers::SharedPeer peer;
  route::Facts facts;
  route::Choice choice;
  copier::Operand near{};
  /// At this process's addresses if mapped, and otherwise at its owner's.
  copier::Operand far{};
  /// Of the itinerary's shares, where this side touches the far memory itself.
  std::vector<const shares::HeldLease*> leases{};
  /// Held weakly, so that a plan does not keep memory that its owner has closed.
  std::vector<std::weak_ptr<const shares::Mapping>> mappings{};
  /// For an owner that serves it, which remembers them by `serial`.
  std::vector<wire::Target> targets{};
  std::uint64_t serial = 0;
  /// Where such an owner is to lend a buffer on its GPU.
  cuda::Uuid far_uuid{};
  /// Where the peer has rails to choose from.
  os::Place near_place{};
  os::Place far_place{};
  /// On `rdma`, those that hold the near side, for the NIC to reach directly. A running transfer keeps them.
  std::vector<const shares::Region*> near_regions{};

  static std::uint64_t next_serial();

  bool is_get() const { return facts.direction == route::Direction::get; }
  const copier::Operand& dst() const { return is_get() ? near : far; }
  const copier::Operand& src() const { return is_get() ? far : near; }
  std::uint64_t bytes() const { return near.sequence.bytes(); }

  /// The third GPU that its bytes pass through, if there is one.
  std::optional<int> third_gpu() const;

  /// Whether it goes from one GPU of this machine to another, out through one NIC and in through another.
  bool takes_nic_detour() const;

  /// The GPU that moves it by itself, if there is one.
  std::optional<int> direct_gpu() const {
    if (choice.way != route::Way::mapped || third_gpu()) return std::nullopt;
    return copier::direct_gpu(dst(), src());
  }

  /// Whether its owner serves it through GPU memory that both have mapped.
  bool uses_shared_gpu_buffer() const {
    return choice.way == route::Way::served && choice.lane == Lane::cuda_ipc && facts.can_share_gpu_buffer();
  }
};

/// How a transfer goes. It keeps no near memory alive.
struct Itinerary {
  /// Largest first.
  std::vector<Leg> legs;
  std::vector<peers::SharedPeer> peers;
  std::vector<std::shared_ptr<const shares::FarShare>> shares;
  /// Held weakly, so that only a transfer in flight holds up `disable_peer_access`.
  std::vector<std::weak_ptr<const void>> peer_access;
  std::uint64_t bytes = 0;
  /// Under which its leases from other machines may be entered. Their owners wait for as long as these last.
  std::vector<shares::Tenancy::Claim> claims;
  /// The same without the claims, if it has any: for whoever only describes the transfer.
  std::shared_ptr<const Itinerary> record;

  Lane lane() const { return legs.empty() ? Lane::local : legs.front().choice.lane; }
  Route route() const;

  /// False if it has an index list on a GPU that no kernel of its own can read.
  bool can_read_its_lists() const;
};

/// A checked and routed copy, which can be started any number of times.
struct Prepared {
  std::shared_ptr<const Itinerary> itinerary;
  std::vector<shares::SharedRegion> regions;

  /// Moves nothing, but is ordered, cancelled and failed like any transfer. The peer may be null.
  static Prepared without_bytes(const peers::SharedPeer& peer = nullptr);

  Prepared within(route::SmLimit limit) const;

  /// The same, with `gpu` making the direct copies that it could take over from another. Nothing if there are
  /// none.
  std::optional<Prepared> moved_by(int gpu) const;
};

}  // namespace peerlane::transfer
