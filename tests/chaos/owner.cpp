#include "chaos/owner.hpp"

#include <fmt/core.h>

#include "os/waiting.hpp"

namespace peerlane::test::chaos {
namespace {

using State = Stall::State;

/// How long a taker is waited for, since it may be dead.
constexpr Seconds courtesy = 200ms;

void wait_a_while(const std::function<bool()>& condition) {
  os::poll_until(os::deadline_after(courtesy), condition);
}

void require_arrival(bool has_arrived, std::string_view herald) {
  if (!has_arrived) throw std::logic_error(fmt::format("{} came before its data", herald));
}

class Owner {
 public:
  Owner(Member& member, Stall& stall, Buffer& buffer, Dice& dice)
      : member_(member),
        stall_(stall),
        buffer_(buffer),
        dice_(dice),
        offer_{++member.board.serials, static_cast<Offer::Kind>(dice.below(3)), Pages::draw(dice), {}, {}},
        contents_(offer_.contents()),
        view_(buffer.select(offer_.pages, dice)) {}

  void make_offer() {
    if (offer_.kind == Offer::Kind::get) offer_to_get();
    if (offer_.kind == Offer::Kind::put) offer_to_put();
    if (offer_.kind == Offer::Kind::message) offer_to_receive();
    buffer_.poison();
  }

 private:
  void offer_to_get() {
    buffer_.write(contents_);
    if (!share([this] { offer_.token = Text(view_.share()); })) return;
    bool is_reused = false;
    const auto require_intact = [&] {
      if (!is_reused && !is_intact()) throw std::logic_error("a get has changed its source");
    };
    // As prefill does. If the notice is early, the taker gets poison.
    member_.notices.on(offer_.serial, [&](const Peer&) {
      require_intact();
      buffer_.poison();
      is_reused = true;
    });
    let_taker_work([] { return false; });
    member_.notices.on(offer_.serial, [](const Peer&) {});
    take_back();
    require_intact();
  }

  void offer_to_put() {
    std::optional<Signal> signal;
    const bool is_shared = share([&] {
      signal = member_.context.signal();
      offer_.signal_token = Text(signal->share());
      offer_.token = Text(view_.share({.writable = true}));
    });
    if (!is_shared) return;
    member_.notices.on(offer_.serial, [this](const Peer&) { require_arrival(is_intact(), "a notice"); });
    let_taker_work([&] { return signal->value() > 0; });
    const bool has_succeeded = stall_.state_of(offer_) == State::succeeded;
    if (has_succeeded) require_arrival(is_intact(), "the end of a put");
    if (signal->value() > 0) require_arrival(is_intact(), "a signal");

    take_back();
    const bool has_arrived = is_intact();
    member_.notices.on(offer_.serial,
                       [has_arrived](const Peer&) { require_arrival(has_arrived, "a notice"); });
    member_.revoke(offer_.signal_token);
    if (signal->value() == 0) return;
    require_arrival(has_arrived, "a signal");
    if (signal->value() > 1) throw std::logic_error("a signal was raised twice");
    member_.board.tally.add(Operation::signal);
  }

  /// The sender makes itself known by a notice.
  void offer_to_receive() {
    offer_.token = Text(member_.context.address());
    std::optional<Peer> sender;
    std::atomic<bool> is_known = false;
    member_.notices.on(offer_.serial, [&](const Peer& peer) {
      sender = peer;
      is_known = true;
    });
    stall_.post(offer_);
    wait_a_while([&] { return is_known || stall_.state_of(offer_) == State::failed; });
    member_.notices.on(offer_.serial, [](const Peer&) {});
    if (sender) receive_from(*sender);
    stall_.withdraw();
  }

  void receive_from(const Peer& sender) {
    const os::Deadline end = os::deadline_after(courtesy);
    const Outcome outcome = member_.run(
        Operation::recv, dice_,
        [&] { return sender.recv(view_, {.tag = static_cast<std::int64_t>(offer_.serial)}); },
        [&] { return stall_.state_of(offer_) == State::failed || os::Clock::now() >= end; });
    if (outcome == Outcome::succeeded) require_arrival(is_intact(), "the end of a receive");
  }

  bool share(const std::function<void()>& calls) {
    return member_.attempt(Operation::share, calls) == Outcome::succeeded;
  }

  /// Sometimes only until it has begun to open, or to copy.
  void let_taker_work(const std::function<bool()>& has_arrived) {
    const State last = !dice_.one_in(3) ? State::copying : dice_.one_in(4) ? State::posted : State::taken;
    stall_.post(offer_);
    wait_a_while([&] { return has_arrived() || stall_.state_of(offer_) > last; });
    if (last != State::copying) dice_.sleep_up_to(1ms);
  }

  void take_back() {
    stall_.withdraw();
    dice_.one_in(8) ? member_.close_region(buffer_) : member_.revoke(offer_.token);
  }

  bool is_intact() { return buffer_.read() == contents_; }

  Member& member_;
  Stall& stall_;
  Buffer& buffer_;
  Dice& dice_;
  Offer offer_;
  const Bytes contents_;
  const View view_;
};

}  // namespace

void make_offer(Member& member, Stall& stall, Buffer& buffer, Dice& dice) {
  Owner(member, stall, buffer, dice).make_offer();
}

}  // namespace peerlane::test::chaos
