#include "transfer/serving/one_sided.hpp"

#include <fmt/core.h>

#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::transfer {
namespace {

using lanes::rdma::Connection;
using route::thresholds::mib;

/// A lost packet has the rest of its request sent again.
constexpr std::uint64_t longest_request = 1 * mib;
// Each chain has one completion, which is also what shows progress.
constexpr std::size_t chain_requests = 64;
constexpr std::uint64_t chain_bytes = 16 * mib;

/// Neighbouring runs tend to share one, so the latest are looked at first.
const verbs::Key* find_key(std::span<const verbs::Key> keys, layout::Address address) {
  const auto found =
      std::find_if(keys.rbegin(), keys.rend(), [&](const verbs::Key& key) { return key.covers(address); });
  return found == keys.rend() ? nullptr : &*found;
}

std::uint64_t left_in(const verbs::Key& key, layout::Address address) {
  return key.address + key.size - address;
}

verbs::Key register_around(std::span<const shares::Region* const> regions, layout::Address address,
                           verbs::Device& nic, verbs::Access access) {
  for (const shares::Region* region : regions) {
    const layout::Segments& segments = region->segments();
    for (std::size_t i = 0; i < segments.addresses.size(); ++i) {
      if (address - segments.addresses[i] < segments.sizes[i]) return region->key_at(nic, i, address, access);
    }
  }
  throw std::logic_error("a run lies outside its regions");
}

}  // namespace

std::vector<verbs::Key> keys_for(std::span<const shares::Region* const> regions,
                                 const layout::Sequence& sequence, layout::Range range, verbs::Device& nic,
                                 verbs::Access access) {
  std::vector<verbs::Key> keys;
  layout::Cursor cursor(sequence, range.from);
  for (std::uint64_t left = range.bytes; left > 0;) {
    const layout::Address address = cursor.peek().address;
    const verbs::Key* key = find_key(keys, address);
    if (key == nullptr) key = &keys.emplace_back(register_around(regions, address, nic, access));
    if (keys.size() > wire::Admission::max_keys)
      throw Error(fmt::format("a chunk lies in more than {} tensors", wire::Admission::max_keys));
    left -= cursor.take(std::min(left, left_in(*key, address))).bytes;
  }
  return keys;
}

void move_one_sided(Connection& connection, verbs::Request::Kind kind, const KeyedSequence& near,
                    const KeyedSequence& far, layout::Range range, const AwaitProgress& await) {
  const SeverOnFailure guard(connection);
  const std::uint64_t longest = std::min<std::uint64_t>(longest_request, connection.port().largest_message);
  layout::Cursor near_runs(near.sequence, range.from);
  layout::Cursor far_runs(far.sequence, range.from);
  std::vector<verbs::Request> chain;
  for (std::uint64_t left = range.bytes; left > 0; chain.clear()) {
    for (const std::uint64_t before = left;
         left > 0 && before - left < chain_bytes && chain.size() < chain_requests;) {
      const verbs::Key* near_key = find_key(near.keys, near_runs.peek().address);
      const verbs::Key* far_key = find_key(far.keys, far_runs.peek().address);
      if (far_key == nullptr) wire::throw_malformed();
      const layout::Stretch stretch =
          layout::next_stretch(near_runs, far_runs,
                               std::min({left, longest, left_in(*near_key, near_runs.peek().address),
                                         left_in(*far_key, far_runs.peek().address)}));
      chain.push_back({kind, stretch.dst, near_key->near, static_cast<std::uint32_t>(stretch.bytes),
                       stretch.src, far_key->far});
      left -= stretch.bytes;
    }
    await([&](const Connection::Progress& so_far) { return so_far.room >= chain.size(); });
    connection.post_chain(chain);
  }
  // One completion at a time, so that a long chunk is not taken for a stall.
  for (Connection::Progress seen = connection.progress(); seen.completed < seen.posted;
       seen = connection.progress())
    await([&](const Connection::Progress& so_far) { return so_far.completed > seen.completed; });
}

}  // namespace peerlane::transfer
