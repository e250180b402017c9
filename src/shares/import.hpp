#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/block.hpp"
#include "peers/peer.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::shares {

/// An allocation, or a run of cuMem chunks, that a peer has offered. A process has one of these for each,
/// however many regions and contexts refer to it, and maps it on first use.
class Import {
 public:
  /// Throws if the offer's parts do not add up to it.
  static std::shared_ptr<Import> of(const peers::Terms& owner, wire::Offer offer);

  Import(const peers::Terms& owner, wire::Offer offer);

  std::uint64_t id() const { return offer_.id; }
  /// False if its lane maps the other kind of memory, or none.
  bool suits(Device device) const;
  bool contains(memory::Address address, std::uint64_t size) const;
  std::uint64_t offset_of(memory::Address address) const { return address - offer_.address; }

  /// True if the two have different memory at one address of one owner, so that the older has been freed.
  bool contradicts(const Import& other) const;

  /// So that `gpu` reaches it, if it is GPU memory.
  std::shared_ptr<memory::Block> map(int gpu);

  /// True once it is mapped, unless that cost nothing. Does not wait for a mapping that is under way.
  bool is_worth_keeping() const { return is_mapped_ && offer_.lane != Lane::local; }

 private:
  /// One physical allocation, at its owner's addresses.
  struct Extent {
    memory::Address start;
    memory::Address end;
    std::uint64_t id;
  };

  /// A process. Its address space is only its own word, so without a PID the proven context stands in.
  using Owner = std::tuple<pid_t, std::uint64_t, wire::ContextId>;
  static Owner owner_of(const peers::Terms& terms);

  Owner owner_;
  std::vector<Extent> extents_;
  std::atomic<bool> is_mapped_ = false;

  std::mutex mutex_;  ///< For the blocks, and for the offer's descriptors, which go once it is mapped.
  wire::Offer offer_;
  std::map<int, std::shared_ptr<memory::Block>> blocks_;  ///< By the GPU that reaches it.
};

}  // namespace peerlane::shares
