#include "fuzz/view_checks.hpp"

#include <algorithm>

#include "layout/align.hpp"
#include "layout/overlap.hpp"

namespace peerlane::fuzz {
namespace {

using namespace layout;
using Addresses = std::vector<Address>;

/// Far below the real limits, so that an input takes little time and any large allocation is a fault.
constexpr std::int64_t little_effort = 1 << 10;
/// A view of up to so many bytes is checked byte by byte, and a larger one at some places.
constexpr std::int64_t small = 1 << 8;

bool is_small(const Selection& view) { return view.nbytes() <= small; }

/// Of each byte, by the definition of a layout.
Addresses addresses_of(const Selection& view, const Segments& segments) {
  const Layout& layout = view.layout;
  Addresses all;
  const auto add = [&](Offset offset) {
    all.push_back(address_of(segments.addresses, layout.origin + offset));
  };
  if (!layout.pieces) {
    for (std::int64_t i = 0; i < view.nbytes(); ++i) add(offset_at(layout.dims, i));
    return all;
  }
  for (const Piece& piece : *layout.pieces) {
    for (std::int64_t i = 0; i < piece.bytes; ++i) add(piece.offset + i);
  }
  return all;
}

Addresses sorted(Addresses addresses) {
  std::ranges::sort(addresses);
  return addresses;
}

bool repeats(const Addresses& in_order) { return std::ranges::adjacent_find(in_order) != in_order.end(); }

/// Segments may touch, and a run may then go from one into the next.
bool lies_within(Run run, const Segments& segments) {
  for (std::size_t i = 0; i < segments.sizes.size();) {
    const std::uint64_t into = run.address - segments.addresses[i];
    if (into >= segments.sizes[i]) {
      ++i;
      continue;
    }
    const std::uint64_t covered = segments.sizes[i] - into;
    if (covered >= run.bytes) return true;
    run = {run.address + covered, run.bytes - covered};
    i = 0;
  }
  return false;
}

void check_runs(const Selection& view, const Segments& segments, const Sequence& sequence) {
  constexpr std::uint64_t most_runs = small;
  const std::uint64_t bytes = sequence.bytes();
  require(bytes == static_cast<std::uint64_t>(view.nbytes()), "a sequence has its view's bytes");
  const Addresses expected = is_small(view) ? addresses_of(view, segments) : Addresses();
  for (std::uint64_t position : {std::uint64_t{0}, bytes / 3, bytes - std::min<std::uint64_t>(bytes, 5)}) {
    Cursor cursor(sequence, position);
    for (std::uint64_t runs = 0; position < bytes && runs < most_runs; ++runs) {
      const Run run = cursor.take(bytes - position);
      require(run.bytes > 0 && lies_within(run, segments), "a run lies within the segments");
      for (std::uint64_t i = 0; i < run.bytes && !expected.empty(); ++i)
        require(expected[position + i] == run.address + i, "a cursor follows the layout");
      position += run.bytes;
    }
  }
}

/// Both are small, and not empty.
void check_against_shared(const Selection& view, const Described& shared) {
  const Segments& segments = shared.segments;
  const Addresses own = sorted(addresses_of(view, segments));
  const Addresses all = sorted(addresses_of(shared.whole, segments));
  for (const Address address : own)
    require(std::ranges::binary_search(all, address), "each byte is one that was shared");
  require(!view.distinct || !repeats(own), "a view that is called distinct is");
  const std::array<Access, 2> accesses{
      {{&view, segments.addresses, true}, {&shared.whole, segments.addresses, false}}};
  require(find_overlap(std::span(accesses).first(1)).has_value() == repeats(own), "a repeated byte is found");
  require(find_overlap(accesses).has_value(), "a view overlaps what it is part of");
  require(same_bytes(accesses[0], accesses[0]), "a view is itself");
  if (const auto order = better_axis_order(view, view))
    require(sorted(addresses_of(apply(view, *order), segments)) == own, "another order has the same bytes");
}

}  // namespace

std::optional<Selection> open_view(const wire::FlatSelection& flat, const Segments& segments) {
  Selection view;
  Effort effort(little_effort);
  if (!accepts_view([&] { check_segments(segments), view = wire::restore(flat, segments, effort); }))
    return std::nullopt;
  Sequence sequence;
  sequence.append(view, segments.addresses);
  check_runs(view, segments, sequence);
  // That is the owner's word, and only the owner's memory suffers if it is false.
  view.distinct = false;
  if (view.nbytes() > 0 && sequence.runs() <= small) is_cheaply_distinct(view, segments.addresses);
  return view;
}

void serve_view(const Described& shared, const wire::Target& target) {
  const Segments& segments = shared.segments;
  Sequence sequence;
  Effort owners(little_effort);
  if (!accepts_view([&] { wire::replay(target, shared.whole, segments.addresses, owners, sequence); }))
    return;

  Selection view = shared.whole;
  Effort askers;
  for (const Step& step : target.steps) view = apply(view, step, askers);
  require(askers.spent() + Sequence::effort_for(view, segments.addresses) == owners.spent(),
          "the asker knows the cost");
  check_runs(view, segments, sequence);
  if (view.nbytes() > 0 && is_small(view) && is_small(shared.whole)) check_against_shared(view, shared);

  // What was made by steps can be shared in its turn.
  if (!is_small(view)) return;
  Effort openers;
  const auto flat = wire::decode<wire::FlatSelection>(wire::encode(wire::flatten(view)));
  const Selection reopened = wire::restore(flat, segments, openers);
  require(reopened.shape == view.shape && addresses_of(reopened, segments) == addresses_of(view, segments),
          "a view arrives as it was sent");
}

}  // namespace peerlane::fuzz
