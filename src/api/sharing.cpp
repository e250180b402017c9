// share, open and revoke.

#include "api/index_lists.hpp"
#include "api/ordering.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;

std::string share_entries(std::span<const Bundle::Entry> entries, bool is_bundle,
                          const ShareOptions& options) {
  if (entries.empty()) throw std::invalid_argument("an empty bundle has nothing to share");
  const detail::SharedCore& core = Access::of(entries[0].second).core;
  core->check_open();

  shares::Listing listing{{}, is_bundle};
  for (const auto& [name, entry] : entries) {
    const auto& [owner, view] = Access::of(entry);
    if (view.is_far())
      throw std::invalid_argument("a far view cannot be shared; pass on the token that opened it");
    if (owner != core) throw std::invalid_argument("a bundle's views must be of one context to be shared");
    listing.entries.push_back(
        {name, view.region(), detail::with_lists_read(*core, view, options.after, {}).selection()});
  }
  return detail::share(core, std::move(listing), options);
}

Opened to_opened(const detail::SharedCore& core, const shares::Opener::Result& share) {
  const auto view_of = [&](std::uint32_t entry) {
    return Access::make<View>(detail::ViewHandle{core, {share, entry}});
  };
  if (share->is_signal) return Opened(Access::make<Signal>(detail::SignalHandle{core, nullptr, share}));
  if (!share->is_bundle) return Opened(view_of(0));
  std::vector<Bundle::Entry> entries;
  entries.reserve(share->entries.size());
  for (const auto& entry : share->entries) entries.emplace_back(entry.name, view_of(entries.size()));
  return Opened(Bundle(std::move(entries)));
}

}  // namespace

std::string detail::share(const SharedCore& core, shares::Listing listing, const ShareOptions& options) {
  if (options.ttl && !(options.ttl->count() > 0))
    throw std::invalid_argument("a share's ttl must be more than zero");
  core->check_open();
  listing.writable = options.writable;
  listing.name = options.name;
  std::vector<shares::SharedRegion> regions;
  regions.reserve(listing.entries.size());
  for (const shares::Entry& entry : listing.entries) regions.push_back(entry.region);
  return core->listener.ticket_for(core->shelf.add(
      std::move(listing), order_of(options.after, {}, regions).after, os::deadline_after(options.ttl)));
}

std::string View::share(const ShareOptions& options) const {
  const Bundle::Entry entry{"", *this};
  return share_entries({&entry, 1}, false, options);
}

std::string Bundle::share(const ShareOptions& options) const {
  return share_entries(entries(), true, options);
}

Opened detail::open(const SharedCore& core, std::string_view token, os::Deadline deadline) {
  const os::TraceRange traced("open");
  const wire::Ticket ticket = wire::parse_token(token);
  const peers::SharedPeer peer = core->dialler.connect(ticket, core->identity.lanes, deadline);
  return to_opened(core, core->opener.open(peer, ticket, deadline));
}

Opened Context::open(std::string_view token, TimeLimit timeout) {
  return detail::open(core(), token, os::deadline_after(timeout));
}

Opened Peer::open(std::string_view name, TimeLimit timeout) const {
  const auto& [core, peer, shortcut] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  core->check_open();
  const os::TraceRange traced("open");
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
  const os::TraceRange traced("revoke");
  if (!wire::looks_like_ticket(token_or_name))
    return core_->shelf.revoke_named(std::string(token_or_name), deadline);
  const wire::Ticket ticket = wire::parse_token(token_or_name);
  if (ticket.context != core_->identity.id) {
    throw std::invalid_argument("this token was made by another context, and only that one can revoke it");
  }
  return core_->shelf.revoke(ticket.share, deadline);
}

}  // namespace peerlane
