#include "sender.hpp"

#include <fmt/core.h>

#include "peerlane/error.hpp"
#include "report.hpp"

namespace peerlane::nccl {
namespace {

using Kind = Note::Kind;

/// Up to this size, a message inside its note is quicker than a put.
constexpr std::size_t longest_letter = 32 << 10;
/// For a longer one, the copy out of the spool would take more time than running ahead gains.
constexpr std::size_t longest_spooled = 512 << 10;
/// A put wakes three threads, which takes as long as sending one of NCCL's steps of 128 KiB. So shorter
/// messages wait for company, but only behind enough others to keep the network busy.
constexpr std::size_t full_batch = 256 << 10;
constexpr std::size_t enough_in_flight = 2;
/// Keeps the spool's messages aligned.
constexpr std::uint64_t spool_granule = 256;
/// A letter waits as a notice, of which a peer takes far fewer bytes than its spools hold. So it takes room
/// in the spool too, and this many times its own.
constexpr std::uint64_t letter_weight = 8;

std::uint64_t round_up(std::uint64_t number, std::uint64_t step) { return (number + step - 1) / step * step; }

bool suits_a_letter(const Buffer& buffer) { return !buffer.is_on_gpu && buffer.bytes <= longest_letter; }

std::string_view text_of(const Buffer& buffer) {
  return {reinterpret_cast<const char*>(buffer.data), buffer.bytes};
}

}  // namespace

Sender::Sender(std::shared_ptr<Network> network, const Peer& peer, Id listener)
    : Connection(std::move(network), peer, listener),
      forwarder_(*network_, {.on_arrival = [this](const Transfer& put) { name_route(put); },
                             .on_failure = [this](std::string_view cause) { tell_of_leaving(cause); }}) {
  if (const auto failure = tell({.kind = Kind::hello})) std::rethrow_exception(failure);
}

Sender::~Sender() {
  for (const Request& request : requests_) {
    if (request.put) guarded([&] { request.put->cancel(network_->patience()); });
  }
  await_arrivals();
  // The receiver may have accepted unheard.
  guarded([this] { read_mail(); });
  hang_up("it has closed its communicator");
}

Request* Sender::send(void* data, std::size_t bytes, const Registration* registration) {
  if (bytes > 0 && registration == nullptr) throw std::invalid_argument("a send's memory is not registered");
  if (bytes > 0) registration->offset_of(data, bytes);
  const Message message{{static_cast<std::byte*>(data), bytes, bytes > 0 && registration->buffer.is_on_gpu},
                        registration};
  read_mail();
  throw_if_closed();
  forwarder_.throw_if_failed();
  if (!has_room()) return nullptr;
  Request* request = wishes_.empty() ? run_ahead(message) : send_where_wanted(message, wishes_.front());
  if (request == nullptr) return nullptr;
  ++sent_;
  if (!wishes_.empty()) wishes_.pop_front();
  start_batch_if_due();
  return request;
}

void Sender::advance(Request& request) {
  start_batch_if_due();
  if (request.copy) {
    forwarder_.throw_if_failed();
    request.is_done = help_copy(request);
    return;
  }
  if (!request.put) start_batch();
  if (!request.put->done()) return;
  if (const auto failure = request.put->error()) std::rethrow_exception(failure);
  request.is_done = true;
  name_route(*request.put);
}

void Sender::read_mail() {
  while (const std::optional<Mail> mail = next_mail()) {
    const Note& note = mail->note;
    spool_freed_ = std::max(spool_freed_, note.spool_position);
    if (note.kind == Kind::accepted) {
      far_end_ = note.from;
      spool_ = note.share;
      spool_bytes_ = note.bytes;
    } else if (note.kind == Kind::wanted && note.message >= sent_) {
      wishes_.push_back(note);
    } else if (note.kind == Kind::forget) {
      opened_.erase(note.share);
    }
  }
}

Request* Sender::send_where_wanted(const Message& message, const Note& wish) {
  const std::size_t bytes = message.buffer.bytes;
  if (bytes > wish.bytes) {
    const std::string cause = misfit(bytes, wish.bytes);
    hang_up(cause);
    throw std::invalid_argument(cause);
  }
  if (bytes == 0) return send_note(message, {.kind = Kind::placed}, {});
  if (suits_a_letter(message.buffer) && wish.is_on_gpu == 0)
    return send_note(message, {.kind = Kind::letter}, text_of(message.buffer));
  return put(message, wish.share, {.kind = Kind::placed, .offset = wish.offset});
}

Request* Sender::run_ahead(const Message& message) {
  const std::size_t bytes = message.buffer.bytes;
  if (spool_bytes_ == 0 || bytes > longest_spooled) return nullptr;
  // An empty spool is begun anew, so that only as much of it is ever touched as is needed at once.
  if (spool_freed_ >= spool_filled_) spool_freed_ = spool_filled_ = round_up(spool_filled_, spool_bytes_);
  const bool is_letter = suits_a_letter(message.buffer);
  const std::uint64_t room =
      round_up(bytes + (is_letter ? 2 * sizeof(Note) : 0), spool_granule) * (is_letter ? letter_weight : 1);
  const bool would_wrap = spool_filled_ % spool_bytes_ + room > spool_bytes_;
  const std::uint64_t start = would_wrap ? round_up(spool_filled_, spool_bytes_) : spool_filled_;
  const std::uint64_t end = start + room;
  if (end - spool_freed_ > spool_bytes_) return nullptr;
  Request* request =
      is_letter ? send_note(message, {.kind = Kind::letter, .spool_position = end}, text_of(message.buffer))
                : put(message, spool_,
                      {.kind = Kind::spooled, .offset = start % spool_bytes_, .spool_position = end});
  if (request != nullptr) spool_filled_ = end;
  return request;
}

Request* Sender::put(const Message& message, Id share, Note note) {
  const View* far = far_memory(share);
  if (far == nullptr) return nullptr;
  note.message = sent_;
  note.bytes = message.buffer.bytes;
  const auto bytes = static_cast<std::int64_t>(note.bytes);
  const auto to = static_cast<std::int64_t>(note.offset);
  const View destination = far->slice(0, to, to + bytes);
  if (Request* request = try_to_forward(message, destination, note)) return request;
  const std::int64_t from = message.registration->offset_of(message.buffer.data, note.bytes);
  batch_.add(destination, message.registration->region.slice(0, from, from + bytes), addressed(note));
  return batched_.emplace_back(&add_request(message.buffer));
}

Request* Sender::try_to_forward(const Message& message, const View& destination, const Note& note) {
  // Like a spool, it pays only over TCP.
  if (spool_bytes_ == 0 || message.buffer.is_on_gpu || !network_->porters().has_threads()) return nullptr;
  // For a lone message, the copy would only be a delay.
  if (requests_.empty() && forwarder_.is_idle()) return nullptr;
  Porters::Ticket copy = forwarder_.forward(destination, message.buffer.data, addressed(note));
  if (!copy) return nullptr;
  Request& request = add_request(message.buffer);
  request.copy = std::move(copy);
  return &request;
}

void Sender::start_batch_if_due() {
  const std::size_t earlier = requests_.size() - batched_.size();
  if (batch_.bytes() >= full_batch || (batch_.bytes() > 0 && earlier < enough_in_flight)) start_batch();
}

void Sender::start_batch() {
  const Transfer put = batch_.start(network_->context());
  batch_ = {};
  for (Request* request : std::exchange(batched_, {})) request->put = put;
}

Request* Sender::send_note(const Message& message, Note note, std::string_view body) {
  note.message = sent_;
  note.bytes = message.buffer.bytes;
  if (const auto failure = tell(note, body)) std::rethrow_exception(failure);
  Request& request = add_request(message.buffer);
  request.is_done = true;
  return &request;
}

void Sender::name_route(const Transfer& put) {
  if (!has_named_route_.exchange(true))
    inform(fmt::format("a connection to peer {} takes {}", peer_.id(), to_string(put.route())));
}

void Sender::await_arrivals() {
  forwarder_.drain(network_->patience());
  try {
    peer_.flush(network_->patience());
  } catch (const Error&) {  // Other connections' failures show here too, and they report their own.
  }
}

const View* Sender::far_memory(Id share) {
  if (const auto known = opened_.find(share); known != opened_.end()) return &known->second;
  try {
    const View far = peer_.open(std::to_string(share), Seconds::zero());
    return &opened_.emplace(share, far).first->second;
  } catch (const Timeout&) {
    return nullptr;
  }
}

}  // namespace peerlane::nccl
