#include "receiver.hpp"

#include <fmt/core.h>

#include "peerlane/error.hpp"

namespace peerlane::nccl {

using Kind = Note::Kind;

Receiver::Receiver(std::shared_ptr<Network> network, const Mail& hello)
    : Connection(std::move(network), hello.sender, hello.note.from) {
  // Over RDMA a round trip is short, a spool would be pinned, and the CPU may not reach the receives' memory.
  if (Network::device(0).lane == Lane::tcp) spool_.emplace(*network_);
  tell({.kind = Kind::accepted, .share = spool_ ? spool_->share() : 0, .bytes = spool_ ? spool_->size() : 0});
}

Receiver::~Receiver() {
  network_->porters().catch_up();
  hang_up("it has closed its communicator");
}

Registration Receiver::register_memory(const Buffer& buffer) {
  Registration registration = Connection::register_memory(buffer);
  registration.share = network_->switchboard().new_id();
  try {
    registration.region.share(
        {.writable = true, .name = std::to_string(registration.share), .after = After{}});
  } catch (...) {
    Connection::deregister_memory(registration);
    throw;
  }
  return registration;
}

void Receiver::deregister_memory(const Registration& registration) {
  network_->context().revoke(std::to_string(registration.share), network_->patience());
  Connection::deregister_memory(registration);
  tell({.kind = Kind::forget, .share = registration.share});
}

Request* Receiver::receive(void* data, std::size_t bytes, const Registration* registration) {
  Note wish{.kind = Kind::wanted, .message = completed_ + waiting_.size(), .bytes = bytes};
  if (bytes > 0) {
    if (registration == nullptr) throw std::invalid_argument("a receive's memory is not registered");
    wish.is_on_gpu = registration->buffer.is_on_gpu ? 1 : 0;
    wish.share = registration->share;
    wish.offset = registration->offset_of(data, bytes);
  }
  if (!has_room()) return nullptr;
  read_mail();
  if (!arrived_.contains(wish.message)) {
    tell_with_room(wish);
  } else if (spool_ && spool_freed_ - spool_told_ >= spool_->size() / 8) {
    tell_with_room({.kind = Kind::freed});
  }
  return waiting_.emplace_back(&add_request({static_cast<std::byte*>(data), bytes, wish.is_on_gpu != 0}));
}

void Receiver::advance(Request& request) {
  read_mail();
  while (!request.is_done) {
    unpack_what_has_come();
    // What came before the sender left is still received.
    if (unpacked_ == completed_) return throw_if_closed();
    Request& next = *waiting_.front();
    if (next.copy && !help_copy(next)) return;
    spool_freed_ = std::max(spool_freed_, arrived_.at(completed_).note.spool_position);
    arrived_.erase(completed_);
    next.is_done = true;
    waiting_.pop_front();
    ++completed_;
  }
}

void Receiver::read_mail() {
  while (std::optional<Mail> mail = next_mail()) {
    const std::uint64_t message = mail->note.message;
    arrived_.emplace(message, std::move(*mail));
  }
}

void Receiver::unpack_what_has_come() {
  for (; unpacked_ - completed_ < waiting_.size(); ++unpacked_) {
    const auto mail = arrived_.find(unpacked_);
    if (mail == arrived_.end()) return;
    Request& request = *waiting_[unpacked_ - completed_];
    // One that does not fit fails only when its turn comes.
    if (unpacked_ > completed_ && mail->second.note.bytes > request.buffer.bytes) return;
    unpack(request, mail->second);
  }
}

void Receiver::unpack(Request& request, const Mail& mail) {
  const Note& note = mail.note;
  Buffer& buffer = request.buffer;
  if (note.bytes > buffer.bytes) throw std::invalid_argument(misfit(note.bytes, buffer.bytes));
  if (note.kind != Kind::placed) {
    const bool is_spooled = note.kind == Kind::spooled && spool_;
    const std::string_view bytes = is_spooled ? spool_->read(note.offset, note.bytes) : mail.body;
    if (buffer.is_on_gpu || bytes.size() != note.bytes) throw Error("the sender's note makes no sense");
    if (is_spooled) {
      request.copy = network_->porters().copy(buffer.data, bytes.data(), bytes.size());
    } else {
      bytes.copy(reinterpret_cast<char*>(buffer.data), bytes.size());
    }
  }
  buffer.bytes = note.bytes;
}

void Receiver::tell_with_room(Note note) {
  note.spool_position = spool_told_ = spool_freed_;
  tell(note);
}

}  // namespace peerlane::nccl
