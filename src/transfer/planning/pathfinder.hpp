#pragma once

#include "transfer/planning/between_gpus.hpp"
#include "transfer/planning/pairs.hpp"

namespace peerlane::transfer {

/// One pair, and the way that it will go.
struct RoutedPair {
  const shares::View* near;
  const shares::View* far;
  route::Facts facts{};
  route::Choice choice{};
  int far_gpu = 0;
  std::shared_ptr<const shares::Mapping> mapping{};
  shares::Tenancy::Claim claim{};

  std::span<const layout::Address> far_addresses() const {
    return mapping ? mapping->addresses : far->segments().addresses;
  }
};

/// Finds the facts that `route::choose` needs for each pair of one transfer. Whether far memory can be mapped
/// is found by mapping it.
class Pathfinder {
 public:
  /// Without a router, whatever goes between two GPUs is staged.
  Pathfinder(Router* router, std::span<const Pair> pairs);

  RoutedPair route(const Pair& pair);

  std::uint64_t whole_bytes() const { return size_.bytes; }
  /// What the routes so far rely on.
  std::vector<std::weak_ptr<const void>> peer_access() const;

 private:
  void route_to_peer(RoutedPair& pair);
  void route_by_fabric(RoutedPair& pair);
  /// False if the pair is not between two GPUs.
  bool cross(RoutedPair& pair, Lane lane);
  /// What the options have against the near GPU touching memory on another machine. Empty if nothing.
  std::string against_fabric(bool is_get);

  Router* router_;
  std::span<const Pair> pairs_;
  route::Size size_;
  // Most transfers need neither.
  std::unique_ptr<BetweenGpus> between_;
  std::optional<std::uint64_t> fabric_bytes_;
};

}  // namespace peerlane::transfer
