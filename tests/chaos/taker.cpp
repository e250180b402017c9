#include "chaos/taker.hpp"

namespace peerlane::test::chaos {
namespace {

class Taker {
 public:
  Taker(Member& member, Stall& stall, const Offer& offer, Buffer& buffer, Dice& dice)
      : member_(member),
        stall_(stall),
        offer_(offer),
        buffer_(buffer),
        dice_(dice),
        near_(buffer.select(offer.pages, dice)) {}

  void take_offer() {
    if (offer_.kind != Offer::Kind::get) buffer_.write(offer_.contents());
    const Outcome outcome = offer_.kind == Offer::Kind::message ? send() : copy();
    if (outcome == Outcome::revoked && offer_.kind != Offer::Kind::message && !is_withdrawn())
      throw std::logic_error("a share that stands was said to be revoked");
    stall_.finish(offer_, outcome == Outcome::succeeded);
    const bool should_hold_contents = outcome == Outcome::succeeded || offer_.kind != Offer::Kind::get;
    if (should_hold_contents && buffer_.read() != offer_.contents())
      throw std::logic_error("a get has brought wrong bytes, or a put or a send has changed its source");
    buffer_.poison();
  }

 private:
  Outcome copy() {
    std::optional<View> far;
    CopyOptions options;
    if (!dice_.one_in(3)) options.notice = std::to_string(offer_.serial);
    const Outcome opening = member_.attempt(Operation::open, [&] {
      far.emplace(member_.context.open(offer_.token.get(), patience));
      if (offer_.kind == Offer::Kind::put && dice_.one_in(2))
        options.signal.emplace(member_.context.open(offer_.signal_token.get(), patience));
    });
    if (opening != Outcome::succeeded) return opening;

    // Subscripts of the taker's own, which an owner that serves the copy has to replay. With its bytes
    // shuffled too, a copy is slow enough to be overtaken.
    View near = near_;
    const auto shuffle = [&](int axis) {
      const Indices order = scattered(near.shape()[axis], near.shape()[axis], dice_.seed());
      near = near.take(axis, order);
      far = far->take(axis, order);
    };
    shuffle(0);
    if (offer_.pages.bytes_each <= 16 * kib && dice_.one_in(3)) shuffle(1);
    stall_.note_copying(offer_);
    if (offer_.kind == Offer::Kind::get)
      return member_.run(Operation::get, dice_, [&] { return member_.context.copy(near, *far, options); });
    return member_.run(Operation::put, dice_, [&] { return member_.context.copy(*far, near, options); });
  }

  Outcome send() {
    std::optional<Peer> owner;
    const Outcome greeting = member_.attempt(Operation::notify, [&] {
      owner = member_.context.connect(offer_.token.get(), {.timeout = patience});
      owner->notify(std::to_string(offer_.serial)).wait(patience);
    });
    if (greeting != Outcome::succeeded) return greeting;
    const Outcome outcome = member_.run(
        Operation::send, dice_,
        [&] { return owner->send(near_, {.tag = static_cast<std::int64_t>(offer_.serial)}); },
        [this] { return is_withdrawn(); });
    if (outcome == Outcome::peer_lost || outcome == Outcome::closed) {
      // A receiver that was given up may still be reading. It discards what it reads, but that is a race.
      member_.close_region(buffer_);
    }
    return outcome;
  }

  bool is_withdrawn() const { return stall_.state_of(offer_) == Stall::State::withdrawn; }

  Member& member_;
  Stall& stall_;
  const Offer& offer_;
  Buffer& buffer_;
  Dice& dice_;
  const View near_;
};

}  // namespace

void take_offer(Member& member, Buffer& buffer, Dice& dice) {
  auto& stalls = member.board.stalls;
  for (int look = 0; look < 100 && !member.is_closing(); ++look, dice.sleep_up_to(8ms)) {
    const std::size_t first = dice.below(std::ssize(stalls));
    for (std::size_t i = 0; i < stalls.size(); ++i) {
      Stall& stall = stalls[(first + i) % stalls.size()];
      if (const std::optional<Offer> offer = stall.take())
        return Taker(member, stall, *offer, buffer, dice).take_offer();
    }
  }
}

}  // namespace peerlane::test::chaos
