#include "shares/opener.hpp"

#include "memory/chunks.hpp"
#include "os/descriptors.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "shares/mapping_cache.hpp"
#include "shares/share.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::shares {
namespace {

/// Of one peer's, that have been described and not forgotten.
constexpr std::size_t max_regions = 1 << 20;
/// The largest tensor, in the smallest chunks.
constexpr std::size_t max_parts = layout::max_segment_bytes / (2 << 20);
/// The driver's have 64.
constexpr std::size_t max_handle_bytes = 256;

void check_room(std::size_t count, std::size_t limit, std::string_view what) {
  if (count >= limit)
    throw Unsupported(fmt::format("it described more than the limit of {} {}", limit, what));
}

}  // namespace

using peers::SharedPeer;

Opener::Opener(peers::Roster& roster, os::Reactor& reactor) : reactor_(reactor) {
  roster.on<wire::LeaseTable>(
      [this](const SharedPeer& peer, const wire::LeaseTable& table) { on_lease_table(*peer, table); });
  roster.on<wire::OfferPart>(
      [this](const SharedPeer& peer, wire::OfferPart part) { on_offer_part(*peer, std::move(part)); });
  roster.on<wire::Offer>(
      [this](const SharedPeer& peer, wire::Offer offer) { on_offer(*peer, std::move(offer)); });
  roster.on<wire::Region>(
      [this](const SharedPeer& peer, wire::Region region) { on_region(*peer, std::move(region)); });
  roster.on<wire::ForgetRegion>(
      [this](const SharedPeer& peer, wire::ForgetRegion region) { on_forget_region(*peer, region); });
  roster.on<wire::ForgetOffer>([](const SharedPeer& peer, wire::ForgetOffer offer) {
    MappingCache::of_process().drop(*peer, offer.id);
  });
  roster.on<wire::Opened>(
      [this](const SharedPeer& peer, wire::Opened opened) { on_opened(peer, std::move(opened)); });
  roster.on<wire::NotOpened>([this](const SharedPeer& peer, const wire::NotOpened& answer) {
    if (const auto question = claim(*peer, answer.request)) question->then(nullptr, answer.failure);
  });
  roster.on<wire::NotPosted>(
      [](const SharedPeer& peer, wire::NotPosted) { peer->note_failure(revoked_signal()); });
  const auto tell_tenancy = [this](const SharedPeer& peer, auto message) { tenancy_of(peer)->on(message); };
  roster.on<wire::Awake>(tell_tenancy);
  roster.on<wire::Recall>(tell_tenancy);
  roster.on_loss([this](const SharedPeer& peer) { on_loss(*peer); });
}

Opener::Result Opener::open(const SharedPeer& peer, const wire::Ticket& token, os::Deadline deadline) {
  const wire::Open open{.share = token.share, .proof = opener_proof(token.secret, *peer)};
  if (auto result = ask(peer, open, owner_proof(token.secret, *peer), deadline)) return *result;
  throw Timeout(
      fmt::format("{} has not answered yet; its share may be waiting for earlier work", peer->describe()));
}

Opener::Result Opener::open(const SharedPeer& peer, std::string_view name, os::Deadline deadline) {
  while (true) {
    try {
      const std::optional<Result> result = ask(peer, {.name = std::string(name)}, {}, deadline);
      if (!result) break;
      // It may be the answer to a call that gave up, and the name may have been shared anew since.
      if (!(*result)->is_known_revoked()) return *result;
    } catch (const Timeout&) {  // NOLINT(bugprone-empty-catch): the owner wants to be asked again
    }
  }
  throw Timeout(fmt::format("{} has not shared '{}' yet", peer->describe(), os::printable(name)));
}

void Opener::open_granted(const SharedPeer& peer, std::uint64_t share, Then then) {
  pose(peer, {.share = share, .granted = true}, {std::move(then), {}});
}

std::optional<Opener::Result> Opener::ask(const SharedPeer& peer, wire::Open open,
                                          const wire::Bits128& expected_proof, os::Deadline deadline) {
  return requests_.await(wire::encode(peer->terms().session, open), deadline, [&](const auto& pending) {
    const auto settle = [pending](const Result& result, std::optional<os::Failure> failure) {
      pending->value = result;
      pending->settle(std::move(failure));
    };
    pose(peer, open, {settle, expected_proof});
  });
}

void Opener::pose(const SharedPeer& peer, wire::Open open, Question question) {
  std::unique_lock lock(mutex_);
  if (peer->is_lost()) {
    lock.unlock();
    return question.then(nullptr, peer->loss());
  }
  open.request = ++questions_asked_;
  questions_[peer.get()][open.request] = std::move(question);
  lock.unlock();
  peer->send(open);
}

void Opener::on_opened(const SharedPeer& peer, wire::Opened opened) {
  const std::optional<Question> question = claim(*peer, opened.request);
  if (!question) wire::throw_malformed();
  Result result;
  std::optional<os::Failure> failure;
  try {
    if (!wire::same_proof(opened.proof, question->expected_proof))
      throw AccessDenied("the peer did not make this token");
    result = assemble(peer, std::move(opened));
  } catch (const std::exception&) {
    failure = os::Failure::current();
  }
  question->then(std::move(result), std::move(failure));
}

std::optional<Opener::Question> Opener::claim(const peers::Peer& peer, std::uint64_t request) {
  const std::lock_guard lock(mutex_);
  const auto node = questions_[&peer].extract(request);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

void Opener::on_lease_table(const peers::Peer& peer, const wire::LeaseTable& table) {
  try {
    known_[&peer].leases = std::make_shared<const LeaseTable>(table.attached);
  } catch (const Error& error) {
    os::log(LogLevel::warning, "peer {} will have to serve every copy: {}", peer.name(), error.what());
  }
}

void Opener::Knowledge::give_up_mapping() {
  ran_out_of_descriptors = true;
  parts.clear();
  offers.clear();
}

void Opener::on_offer_part(const peers::Peer& peer, wire::OfferPart part) {
  Knowledge& known = known_[&peer];
  check_room(known.parts.size(), max_parts, "chunks of one tensor");
  if (part.fabric.size() > max_handle_bytes) wire::throw_malformed();
  if (known.ran_out_of_descriptors) return;
  if (part.fabric.empty() && (!os::has_descriptor_room() || !part.attached)) return known.give_up_mapping();
  if (!part.fabric.empty() && !os::has_descriptor_room()) part.attached = nullptr;
  known.parts.push_back(std::move(part));
}

void Opener::on_offer(const peers::Peer& peer, wire::Offer offer) {
  const peers::Terms& terms = peer.terms();
  // An offer on the local lane is a bare address, which only this process may give. Only fabric handles cross
  // a network.
  const bool is_plausible = offer.lane == Lane::local
                                ? terms.distance == route::Distance::same_process
                                : terms.distance != route::Distance::network ||
                                      (offer.lane == Lane::cuda_ipc && offer.handle.empty());
  if (!is_plausible || !terms.common_lanes().has(offer.lane) || offer.handle.size() > max_handle_bytes)
    wire::throw_malformed();
  Knowledge& known = known_[&peer];
  check_room(known.offers.size(), layout::max_segments, "allocations of one region");
  if (known.ran_out_of_descriptors) return;
  if (offer.attached && !os::has_descriptor_room()) return known.give_up_mapping();
  offer.parts = std::exchange(known.parts, {});
  const std::shared_ptr<Import> import = Import::of(terms, std::move(offer));
  // Before it is mapped: the driver may refuse a legacy handle while that of its predecessor is open.
  MappingCache::of_process().drop_replaced_by(*import);
  known.offers[import->id()] = import;
}

void Opener::on_region(const peers::Peer& peer, wire::Region region) {
  Knowledge& known = known_[&peer];
  check_room(known.regions.size(), max_regions, "open regions");
  if (std::exchange(known.ran_out_of_descriptors, false)) {
    region.obstacle = fmt::format("this process {}", memory::lacks_descriptors);
    region.unexpected = true;
  }
  const std::uint64_t id = region.id;
  known.regions.emplace(id, std::make_shared<FarRegion>(std::move(region), std::exchange(known.offers, {})));
}

void Opener::on_forget_region(const peers::Peer& peer, wire::ForgetRegion region) {
  const auto forgotten = known_[&peer].regions.extract(region.id);
  if (!forgotten) return;
  const std::vector<std::shared_ptr<Import>> imports = forgotten.mapped()->forget();
  if (!region.keep_mappings) return;
  for (const std::shared_ptr<Import>& import : imports)
    os::run_logged([&] { MappingCache::of_process().keep(peer, import); });
}

Opener::Result Opener::assemble(const SharedPeer& peer, wire::Opened opened) {
  const Knowledge& known = known_[peer.get()];
  FarShare share{peer, opened.share, opened.writable, opened.is_bundle};
  if (opened.lease && known.leases) share.lease.emplace(known.leases, *opened.lease);
  if (opened.leased_by_message) {
    if (peer->terms().distance != route::Distance::network) wire::throw_malformed();
    share.tenancy = tenancy_of(peer);
    share.lease = share.tenancy->lease(opened.share);
  }
  share.is_signal = opened.is_signal;
  if (opened.is_signal ? !opened.entries.empty() : !opened.is_bundle && opened.entries.size() != 1)
    wire::throw_malformed();
  layout::Effort effort(wire::max_opening_effort);
  for (wire::Opened::Entry& entry : opened.entries) {
    const auto region = known.regions.find(entry.region);
    if (region == known.regions.end()) wire::throw_malformed();
    share.entries.push_back({std::move(entry.name), region->second,
                             wire::restore(std::move(entry.selection), region->second->segments(), effort)});
  }
  return std::make_shared<const FarShare>(std::move(share));
}

std::shared_ptr<Tenancy> Opener::tenancy_of(const SharedPeer& peer) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Tenancy>& tenancy = tenancies_[peer.get()];
  if (!tenancy) tenancy = std::make_shared<Tenancy>(peer, reactor_);
  if (has_ended_tenancies_) tenancy->end();
  return tenancy;
}

bool Opener::end_tenancies() {
  const std::lock_guard lock(mutex_);
  has_ended_tenancies_ = true;
  for (const auto& [peer, tenancy] : tenancies_) tenancy->end();
  return std::ranges::all_of(tenancies_, [](const auto& entry) { return entry.second->is_resting(); });
}

void Opener::on_loss(const peers::Peer& peer) {
  for (const auto& [id, region] : known_[&peer].regions) region->forget();
  known_.erase(&peer);
  MappingCache::of_process().drop_all_of(peer);
  Loans::of_process().drop_all_of(peer);
  std::unique_lock lock(mutex_);
  if (const auto tenancy = tenancies_.extract(&peer)) tenancy.mapped()->abandon();
  const auto unanswered = questions_.extract(&peer);
  lock.unlock();
  if (!unanswered) return;
  for (const auto& asked : unanswered.mapped())
    os::run_logged([&] { asked.second.then(nullptr, peer.loss()); });
}

}  // namespace peerlane::shares
