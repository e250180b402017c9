// share, open and revoke.

#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;

std::string share_entries(std::span<const Bundle::Entry> entries, bool is_bundle,
                          const ShareOptions& options) {
  if (entries.empty()) throw std::invalid_argument("an empty bundle has nothing to share");
  if (options.ttl && !(options.ttl->count() > 0))
    throw std::invalid_argument("a share's ttl must be more than zero");
  const detail::SharedCore& core = Access::of(entries[0].second).core;
  core->check_open();

  shares::Listing listing{{}, is_bundle, options.writable, options.name};
  std::vector<shares::SharedRegion> regions;
  for (const auto& [name, entry] : entries) {
    const auto& [owner, view] = Access::of(entry);
    if (view.is_far())
      throw std::invalid_argument("a far view cannot be shared; pass on the token that opened it");
    if (owner != core) throw std::invalid_argument("a bundle's views must be of one context to be shared");
    listing.entries.push_back({name, view.region(), view.selection()});
    regions.push_back(view.region());
  }
  std::optional<sync::Prerequisites> after = detail::to_prerequisites(options.after);
  if (!after) shares::add_current_streams(after.emplace(), regions);
  return core->listener.ticket_for(
      core->shelf.add(std::move(listing), std::move(*after), os::deadline_after(options.ttl)));
}

Opened to_opened(const detail::SharedCore& core, const shares::Opener::Result& share) {
  const auto view_of = [&](std::uint32_t entry) {
    return Access::make<View>(detail::ViewHandle{core, {share, entry}});
  };
  if (!share->is_bundle) return Opened(view_of(0));
  std::vector<Bundle::Entry> entries;
  entries.reserve(share->entries.size());
  for (const auto& entry : share->entries) entries.emplace_back(entry.name, view_of(entries.size()));
  return Opened(Bundle(std::move(entries)));
}

}  // namespace

std::string View::share(const ShareOptions& options) const {
  const Bundle::Entry entry{"", *this};
  return share_entries({&entry, 1}, false, options);
}

std::string Bundle::share(const ShareOptions& options) const {
  return share_entries(entries(), true, options);
}

Opened Context::open(std::string_view token, TimeLimit timeout) {
  const os::Deadline deadline = os::deadline_after(timeout);
  const wire::Ticket ticket = wire::parse_token(token);
  const peers::SharedPeer peer = core()->dialler.connect(ticket, core_->identity.lanes, deadline);
  return to_opened(core_, core_->opener.open(peer, ticket, deadline));
}

Opened Peer::open(std::string_view name, TimeLimit timeout) const {
  const auto& [core, peer] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  core->check_open();
  if (wire::looks_like_ticket(name))
    throw std::invalid_argument("this is a token, not a name; pass it to the context's open()");
  // This handle may be of a connection that came by token, beside one that came by address.
  const peers::SharedPeer by_address =
      peer->terms().by_address && !peer->is_lost()
          ? peer
          : core->roster.find(peer->terms().context, &peers::Terms::by_address);
  return to_opened(core, core->opener.open(by_address ? by_address : peer, name, deadline));
}

bool Context::revoke(std::string_view token_or_name, TimeLimit timeout) {
  const os::Deadline deadline = core()->patient_deadline(timeout);
  if (!wire::looks_like_ticket(token_or_name))
    return core_->shelf.revoke_named(std::string(token_or_name), deadline);
  const wire::Ticket ticket = wire::parse_token(token_or_name);
  if (ticket.context != core_->identity.id) {
    throw std::invalid_argument("this token was made by another context, and only that one can revoke it");
  }
  return core_->shelf.revoke(ticket.share, deadline);
}

}  // namespace peerlane
