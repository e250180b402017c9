#include "switchboard.hpp"

#include <fmt/core.h>
#include <poll.h>

#include "peerlane/error.hpp"
#include "report.hpp"

namespace peerlane::nccl {
namespace {

Mail news_of_loss(const Peer& peer, std::string cause) {
  return {{.kind = Note::Kind::closed}, peer, std::move(cause)};
}

/// For a note that nobody will read. Once a connection is made, the end that closes has said so itself.
void turn_away(const Peer& peer, const Note& note) {
  if (note.kind != Note::Kind::hello && note.kind != Note::Kind::accepted) return;
  post(peer, {.kind = Note::Kind::closed, .to = note.from},
       "the other rank gave the connection up before it was made");
}

}  // namespace

std::string encode(const Note& note, std::string_view body) {
  return std::string(reinterpret_cast<const char*>(&note), sizeof note).append(body);
}

std::exception_ptr post(const Peer& peer, const Note& note, std::string_view body) {
  try {
    return peer.notify(encode(note, body)).error();
  } catch (const PeerLost&) {
    return std::current_exception();
  }
}

Switchboard::Mailbox::Mailbox(Switchboard& switchboard, const std::optional<Peer>& peer)
    : switchboard_(switchboard), id_(switchboard.new_id()) {
  const std::lock_guard lock(switchboard_.mutex_);
  // The peer may have been lost once and have come back, so it is asked rather than any earlier event.
  while (switchboard_.sort_one()) {
  }
  Slot& slot = switchboard_.slots_[id_] = {peer};
  if (peer && !peer->connected())
    slot.mail.push_back(news_of_loss(*peer, fmt::format("peer {} was lost while it connected", peer->id())));
}

Switchboard::Mailbox::~Mailbox() {
  const std::lock_guard lock(switchboard_.mutex_);
  const auto slot = switchboard_.slots_.extract(id_);
  guarded([&] {
    for (const Mail& mail : slot.mapped().mail) turn_away(mail.sender, mail.note);
  });
}

std::optional<Mail> Switchboard::Mailbox::next() {
  const std::lock_guard lock(switchboard_.mutex_);
  std::deque<Mail>& mail = switchboard_.slots_.at(id_).mail;
  while (mail.empty() && switchboard_.sort_one()) {
  }
  if (mail.empty()) return std::nullopt;
  Mail first = std::move(mail.front());
  mail.pop_front();
  return first;
}

bool Switchboard::sort_one() {
  // NCCL asks in a tight loop, where `next_event` alone would contend with the thread that brings the events.
  pollfd doorbell{doorbell_, POLLIN, 0};
  if (::poll(&doorbell, 1, 0) <= 0) return false;
  const std::optional<Event> event = context_.next_event(Seconds::zero());
  if (event) sort(*event);
  return event.has_value();
}

void Switchboard::sort(const Event& event) {
  if (event.kind == Event::Kind::lost) {
    for (auto& [id, slot] : slots_) {
      if (slot.peer == event.peer) slot.mail.push_back(news_of_loss(event.peer, event.data));
    }
    return;
  }
  for (std::string_view rest = event.data; rest.size() >= sizeof(Note);) {
    Note note;
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(&note), sizeof note));
    deliver({note, event.peer, std::string(note.has_body() ? std::exchange(rest, {}) : "")});
  }
}

void Switchboard::deliver(Mail mail) {
  const auto slot = slots_.find(mail.note.to);
  if (slot == slots_.end() || (slot->second.peer && slot->second.peer != mail.sender))
    return turn_away(mail.sender, mail.note);
  slot->second.mail.push_back(std::move(mail));
}

}  // namespace peerlane::nccl
