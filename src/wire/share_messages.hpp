#pragma once

// Opening shares, and describing the memory behind them.

#include "wire/frame.hpp"
#include "wire/secrets.hpp"

namespace peerlane::wire {

struct Open {
  static constexpr Type type = Type::open;
  std::uint64_t request = 0;
  /// Either a name, or a share and the proof of its secret.
  std::optional<std::string> name{};
  std::uint64_t share = 0;
  Bits128 proof{};
  /// The owner granted the share to this connection, so neither side gives a proof.
  bool granted = false;
  auto fields() { return std::tie(request, name, share, proof, granted); }
};

/// A `layout::Selection`, flattened.
struct FlatSelection {
  struct Dim {
    std::int64_t extent = 0;
    std::int64_t stride = 0;
    std::vector<std::int64_t> table;
    auto fields() { return std::tie(extent, stride, table); }
  };

  Shape shape;
  /// A number, so that a later version's dtype costs only its share, and not the connection.
  std::uint8_t dtype = 0;
  bool distinct = false;
  std::int64_t origin = 0;
  std::vector<Dim> dims{};
  std::vector<layout::Piece> pieces{};
  auto fields() { return std::tie(shape, dtype, distinct, origin, dims, pieces); }
};

FlatSelection flatten(const layout::Selection& selection);

/// For checking the views of one share: a view takes an offset for each time that it comes to a segment.
constexpr std::int64_t max_opening_effort = layout::max_table_entries;

/// Throws unless the selection is sound and lies within `segments`, which have been checked.
layout::Selection restore(FlatSelection flat, const layout::Segments& segments, layout::Effort& effort);

struct LeaseSlot {
  std::uint32_t index = 0;
  std::uint32_t generation = 0;
  auto fields() { return std::tie(index, generation); }
};

struct Opened {
  struct Entry {
    /// The application's own key, so it stays as it is. Whoever shows it makes it printable.
    std::string name;
    std::uint64_t region = 0;
    FlatSelection selection;
    auto fields() { return std::tie(name, region, selection); }
  };

  static constexpr Type type = Type::opened;
  std::uint64_t request = 0;
  std::uint64_t share = 0;
  Bits128 proof{};
  bool writable = false;
  bool is_bundle = false;
  std::optional<LeaseSlot> lease{};
  std::vector<Entry> entries{};
  /// A signal has no entries.
  bool is_signal = false;
  /// In place of a slot, for a peer on another machine: the lease lasts until a `Recall`.
  bool leased_by_message = false;
  auto fields() {
    return std::tie(request, share, proof, writable, is_bundle, lease, entries, is_signal, leased_by_message);
  }
};

struct NotOpened {
  static constexpr Type type = Type::not_opened;
  std::uint64_t request = 0;
  os::Failure failure;
  auto fields() { return std::tie(request, failure); }
};

/// Precedes the first `Opened` that has a lease.
struct LeaseTable {
  static constexpr Type type = Type::lease_table;
  os::SharedFd attached;
  static auto fields() { return std::tie(); }
};

/// From a holder of leases by message, which touches no memory until the `Awake` that repeats the number.
struct Wake {
  static constexpr Type type = Type::wake;
  std::uint64_t serial = 0;
  auto fields() { return std::tie(serial); }
};

struct Awake : Wake {
  static constexpr Type type = Type::awake;
};

/// The holder touches no memory, and will not before it has woken again.
struct Rest {
  static constexpr Type type = Type::rest;
  static auto fields() { return std::tie(); }
};

struct Recall {
  static constexpr Type type = Type::recall;
  /// The owner is closing.
  static constexpr std::uint64_t all = 0;
  std::uint64_t share = 0;
  auto fields() { return std::tie(share); }
};

/// The holder has left the share's memory for good.
struct Returned {
  static constexpr Type type = Type::returned;
  std::uint64_t share = 0;
  auto fields() { return std::tie(share); }
};

/// One chunk of a cuMem range. Those of an `Offer` precede it, in order, since a frame takes one descriptor.
struct OfferPart {
  static constexpr Type type = Type::offer_part;
  /// Never repeats in the owner's process.
  std::uint64_t id = 0;
  std::uint64_t size = 0;
  /// A fabric handle, beside the descriptor or in its place.
  std::string fabric{};
  os::SharedFd attached{};
  auto fields() { return std::tie(id, size, fabric); }
};

/// How to map one allocation, or chunks that lie end to end. Precedes the `Region` that lies in it.
struct Offer {
  static constexpr Type type = Type::offer;
  Lane lane = Lane::local;
  /// Never repeats in the owner's process.
  std::uint64_t id = 0;
  /// In the owner's address space.
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  /// Whatever else the lane needs.
  std::string handle{};
  os::SharedFd attached{};
  std::vector<OfferPart> parts{};
  /// Names the same memory as `attached`. It travels as a part, and only to other machines.
  std::string fabric{};
  auto fields() { return std::tie(lane, id, address, size, handle); }
};

/// Sent once to a peer, before the first `Opened` that refers to it.
struct Region {
  struct Gpu {
    std::uint16_t index = 0;
    Bits128 uuid{};
    auto fields() { return std::tie(index, uuid); }
  };

  static constexpr Type type = Type::region;
  std::uint64_t id = 0;
  std::optional<Gpu> gpu{};
  layout::Segments segments{};
  /// An offer's id for each segment, unless something is in the way of mapping.
  std::vector<std::uint64_t> offers{};
  std::string obstacle{};
  /// The obstacle is a failure, rather than in the nature of the memory.
  bool unexpected = false;
  /// The NVLink domain of memory that is offered by fabric handle, if its owner knows that.
  std::string domain{};
  /// For choosing among rails.
  os::Place place{};
  auto fields() {
    return tie_marked(id, gpu, segments, offers, Shown{obstacle}, unexpected, Shown{domain}, place);
  }
};

struct ForgetRegion {
  static constexpr Type type = Type::forget_region;
  std::uint64_t id = 0;
  /// Its offers may stay mapped for a while, but not beyond a `ForgetOffer`.
  bool keep_mappings = false;
  auto fields() { return std::tie(id, keep_mappings); }
};

struct ForgetOffer {
  static constexpr Type type = Type::forget_offer;
  std::uint64_t id = 0;
  auto fields() { return std::tie(id); }
};

}  // namespace peerlane::wire
