#include "intruder.hpp"

#include <gtest/gtest.h>

#include "peerlane/error.hpp"

namespace peerlane::test {
namespace {

constexpr std::string_view name = "bait";
/// Only a victim that hangs takes so long.
constexpr std::chrono::seconds patience{60};

}  // namespace

Intruder::Intruder(Context& victim)
    : address_(wire::parse_address(victim.address())),
      socket_(os::connect_unix(peers::socket_name(address_.context), os::never)) {
  const wire::Frame hello = wire::to_frame(wire::Hello{.target = address_.context});
  send(hello);
  const peers::Transcript transcript(address_.secret, hello, await<wire::Challenge>());
  session_key_ = transcript.session_key();
  const wire::SigningKey key;
  wire::Proof proof{transcript.dialler_proof(), {key.public_key(), key.sign(transcript.to_be_signed(true))}};
  proof.introduction.lanes = route::LaneSet::of({{Lane::cuda_ipc, Lane::shm, Lane::tcp}});
  proof.introduction.peer_timeout_us = std::chrono::microseconds(patience).count();
  proof.introduction.address_space = transcript.session();
  send(proof);
  await<wire::Welcome>();
  // Earlier intruders may still be waiting there.
  while (!peer_ || peer_->id() != wire::name_of(wire::fingerprint(key.public_key())))
    peer_ = victim.accept(patience);
}

bool Intruder::send(const wire::Frame& frame) {
  std::string bytes = frame.on_the_wire();
  ++frames_sent_;
  // After that one the victim passes over as many frames as it has had, which must not be those that matter.
  for (std::size_t i = 0; frame.type == wire::Type::resume && i < frames_sent_; ++i)
    bytes += wire::Frame{wire::Type{0xffff}, {}}.on_the_wire();
  try {
    for (std::size_t sent = 0; sent < bytes.size();) {
      socket_.wait(os::Socket::Flow::out, os::Clock::now() + patience);
      const iovec rest{bytes.data() + sent, bytes.size() - sent};
      sent += socket_.send_some({&rest, 1}, sent == 0 ? frame.attached.get() : nullptr);
    }
  } catch (const PeerLost&) {
    return false;
  }
  return true;
}

wire::Frame Intruder::await(wire::Type type) {
  for (const os::Deadline deadline = os::Clock::now() + patience;
       socket_.wait(os::Socket::Flow::in, deadline);) {
    if (std::optional<wire::Frame> frame = reader_.read(socket_); frame && frame->type == type)
      return std::move(*frame);
  }
  throw std::logic_error("the victim neither answers nor hangs up");
}

bool Intruder::flush() {
  constexpr std::uint64_t mark = 0xf1f1f1f1f1;
  try {
    send(wire::Flush{mark});
    while (await<wire::Flushed>().mark != mark) continue;
  } catch (const PeerLost&) {
    return false;
  }
  return true;
}

wire::Open Intruder::opening(const std::string& token) const {
  const wire::Ticket ticket = wire::parse_token(token);
  return {.request = 1,
          .share = ticket.share,
          .proof = wire::sign(ticket.secret, "opener", wire::encode(session_key_))};
}

std::uint64_t Intruder::be_asked() {
  EXPECT_THROW(answer_taken(), Timeout);
  return await<wire::Open>().request;
}

Opened Intruder::answer_taken() const { return peer_->open(name, Seconds(0)); }

}  // namespace peerlane::test
