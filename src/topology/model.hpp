#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "peerlane/hardware.hpp"

namespace peerlane::topology {

/// What is known of the way from one device to another. Estimates are worked out from it on demand.
struct PairFacts {
  LinkClass pcie = LinkClass::unknown;
  LinkClass nvlink = LinkClass::unknown;  ///< Or `nvlink` or `nvswitch`.
  std::optional<int> nvlinks;
  PeerStatus access = PeerStatus::unknown;
  PeerStatus read = PeerStatus::unknown;
  PeerStatus write = PeerStatus::unknown;
  PeerStatus atomics = PeerStatus::unknown;
  PeerStatus over_nvlink = PeerStatus::unknown;
  PeerStatus over_pcie = PeerStatus::unknown;
  /// What went wrong in a trial, when the first GPU read or wrote the memory of the second.
  std::string read_fault;
  std::string write_fault;

  friend bool operator==(const PairFacts&, const PairFacts&) = default;
};

/// The contents of a `Topology`.
struct Model {
  bool discovered = false;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  std::vector<PciDevice> unidentified;
  std::vector<Switch> switches;
  std::vector<NumaNode> numa_nodes;
  std::map<std::pair<std::string, std::string>, PairFacts> pairs;  ///< By the ids of source and destination.
  std::vector<Measurement> measurements;
  std::vector<std::string> notes;

  /// The GPUs, the NICs and the unidentified devices, in that order.
  std::vector<const PciDevice*> devices() const;

  PairFacts facts(const std::string& src, const std::string& dst) const;

  /// Each is null if nothing has that name, which may be any that `Topology` takes.
  const Gpu* find_gpu(std::string_view name) const;
  const Nic* find_nic(std::string_view name) const;
  const PciDevice* find(std::string_view name) const;

  /// Throw `std::invalid_argument` instead.
  const PciDevice& at(std::string_view name) const;
  const Gpu& gpu_at(std::string_view name) const;

  /// Throws `std::invalid_argument` unless it is a speed between two of these GPUs.
  void record(Measurement measurement);

  /// Adds a note, once.
  void note(std::string text);

  friend bool operator==(const Model&, const Model&) = default;
};

/// The first item whose member has that value, or null.
template <class Items, class Member, class Value>
auto* find_by(Items& items, Member member, const Value& value) {
  for (auto& item : items) {
    if (item.*member == value) return &item;
  }
  return static_cast<decltype(items.data())>(nullptr);
}

/// True if both are of the same GPUs, route and directions.
bool supersedes(const Measurement& fresh, const Measurement& old);

/// The link of that index, which is added if need be.
NvLink& nvlink_of(Gpu& gpu, int index);

}  // namespace peerlane::topology
