#include "connection.hpp"

#include <fmt/core.h>

#include "peerlane/error.hpp"
#include "report.hpp"

namespace peerlane::nccl {

std::int64_t Registration::offset_of(const void* data, std::size_t bytes) const {
  // Memory that lies before the buffer wraps around to a huge offset.
  const auto offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(buffer.data);
  if (offset > buffer.bytes || bytes > buffer.bytes - offset)
    throw std::out_of_range(fmt::format("a message's {} bytes lie outside the registered memory", bytes));
  return static_cast<std::int64_t>(offset);
}

std::string misfit(std::size_t message_bytes, std::size_t room) {
  return fmt::format(
      "a message of {} bytes does not fit into its receive of {}; the ranks' calls do not match",
      message_bytes, room);
}

Connection::Connection(std::shared_ptr<Network> network, const Peer& peer, Id far_end)
    : network_(std::move(network)), peer_(peer), far_end_(far_end), mailbox_(network_->switchboard(), peer) {}

Registration Connection::register_memory(const Buffer& buffer) {
  if (buffer.is_on_gpu) network_->require_gpudirect();
  return {buffer, network_->hold(buffer)};
}

void Connection::deregister_memory(const Registration& registration) {
  network_->release(registration.buffer);
}

std::optional<std::size_t> Connection::test(Request& request) {
  try {
    if (!request.is_done) advance(request);
  } catch (const std::exception& error) {
    hang_up(error.what());
    throw;
  }
  if (!request.is_done) return std::nullopt;
  const std::size_t bytes = request.buffer.bytes;
  requests_.remove_if([&](const Request& each) { return &each == &request; });
  return bytes;
}

bool Connection::has_room() const { return requests_.size() < abi::max_requests; }

Request& Connection::add_request(const Buffer& buffer) {
  return requests_.emplace_back(Request{this, buffer});
}

Note Connection::addressed(Note note) const {
  note.to = far_end_;
  note.from = mailbox_.id();
  return note;
}

std::exception_ptr Connection::tell(const Note& note, std::string_view body) const {
  return post(peer_, addressed(note), body);
}

void Connection::hang_up(std::string_view cause) noexcept {
  if (why_closed_) return;
  guarded([&] {
    why_closed_ = cause;
    tell_of_leaving(cause);
  });
}

void Connection::tell_of_leaving(std::string_view cause) const {
  tell({.kind = Note::Kind::closed}, fmt::format("the other rank has left the connection: {}", cause));
}

bool Connection::help_copy(const Request& request) {
  if (!request.copy->is_copied) network_->porters().lend_a_hand();
  return request.copy->is_copied;
}

std::optional<Mail> Connection::next_mail() {
  // Asked first, since what has come before the loss still counts.
  std::optional<std::string> loss = connection_loss(peer_);
  std::optional<Mail> mail = mailbox_.next();
  for (; mail && mail->note.kind == Note::Kind::closed; mail = mailbox_.next()) {
    if (!why_closed_) why_closed_ = mail->body;
  }
  if (!mail && !why_closed_) why_closed_ = std::move(loss);
  return mail;
}

void Connection::throw_if_closed() const {
  if (why_closed_) throw PeerLost(*why_closed_);
}

}  // namespace peerlane::nccl
