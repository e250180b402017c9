#include "chaos/board.hpp"

#include <fcntl.h>

#include <mutex>

namespace peerlane::test::chaos {
namespace {

constexpr int state_bits = 3;

std::uint64_t word_of(const Offer& offer, Stall::State state) {
  return offer.serial << state_bits | static_cast<std::uint64_t>(state);
}

Stall::State state_in(std::uint64_t word) { return static_cast<Stall::State>(word % (1 << state_bits)); }

/// Between processes, an offer that is copied while it changes is only found out afterwards, and not used.
/// Within one, ThreadSanitizer would mind.
std::mutex copying;

}  // namespace

Text::Text(const std::string& text) {
  if (text.size() >= characters_.size()) throw std::length_error("a token is too long for the board");
  text.copy(characters_.data(), text.size());
}

void Stall::post(const Offer& offer) {
  withdraw();
  const std::lock_guard lock(copying);
  offer_ = offer;
  word_ = word_of(offer, State::posted);
}

Stall::State Stall::state_of(const Offer& offer) const {
  const std::uint64_t word = word_;
  return word >> state_bits == offer.serial ? state_in(word) : State::withdrawn;
}

std::optional<Offer> Stall::take() {
  const std::uint64_t word = word_;
  if (state_in(word) != State::posted) return std::nullopt;
  const std::lock_guard lock(copying);
  const Offer offer = offer_;
  if (word != word_of(offer, State::posted) || !advance(offer, State::posted, State::taken))
    return std::nullopt;
  return offer;
}

void Stall::finish(const Offer& offer, bool succeeded) {
  note_copying(offer);
  advance(offer, State::copying, succeeded ? State::succeeded : State::failed);
}

bool Stall::advance(const Offer& offer, State from, State to) {
  std::uint64_t expected = word_of(offer, from);
  return word_.compare_exchange_strong(expected, word_of(offer, to));
}

SharedBoard::SharedBoard() : memory_("chaos-board", sizeof(Board)) {
  new (memory_.data()) Board();
  ::fcntl(descriptor(), F_SETFD, 0);
}

SharedBoard::SharedBoard(int descriptor) : memory_(os::share(os::Fd(descriptor)), sizeof(Board)) {}

}  // namespace peerlane::test::chaos
