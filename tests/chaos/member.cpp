#include "chaos/member.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <typeinfo>

#include "os/waiting.hpp"
#include "support/expect.hpp"

namespace peerlane::test::chaos {

Member::Member(const Settings& settings, Board& board, std::vector<Lane> lanes)
    : settings(settings),
      board(board),
      context({.listen = settings.apart ? "auto" : "local",
               .lanes = std::move(lanes),
               .peer_timeout = peer_timeout,
               .threads = 2}) {}

Outcome Member::attempt(Operation operation, const std::function<void()>& calls) {
  const Outcome outcome = outcome_of(calls);
  board.tally.add(operation, outcome);
  return outcome;
}

Outcome Member::outcome_of(const std::function<void()>& calls) const {
  try {
    calls();
    return Outcome::succeeded;
  } catch (const Revoked&) {
    return Outcome::revoked;
  } catch (const PeerLost&) {
    return Outcome::peer_lost;
  } catch (const Cancelled&) {
    return is_closing_ ? Outcome::closed : Outcome::cancelled;
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    if (is_closing_) return Outcome::closed;
    // Such as a link that was reset while it was being made.
    if (std::getenv("PEERLANE_LOG") != nullptr) fmt::print(stderr, "failed: {}\n", error.what());
    return Outcome::failed;
  }
}

Outcome Member::run(Operation operation, Dice& dice, const std::function<Transfer()>& start,
                    const std::function<bool()>& give_up) {
  return attempt(operation, [&] {
    const Transfer transfer = start();
    if (dice.one_in(6)) {
      dice.sleep_up_to(300us);
      if (transfer.cancel(patience)) {
        board.tally.add(Operation::cancel);
        if (!fails_with<Cancelled>(transfer)) throw std::logic_error("a cancellation has won, and yet not");
      }
    } else if (give_up) {
      os::poll_until(os::deadline_after(patience), [&] { return transfer.done() || give_up(); });
      transfer.cancel(patience);
    }
    transfer.wait(patience);
    board.tally.add(transfer.lane(), transfer.nbytes());
  });
}

void Member::revoke(const Text& token) {
  fence(Operation::revoke, [&] { context.revoke(token.get(), patience); });
}

void Member::close_region(Buffer& buffer) {
  fence(Operation::close_region, [region = buffer.give_up_region()] { region.close(patience); });
}

void Member::fence(Operation operation, const std::function<void()>& end_share) {
  const Outcome outcome = attempt(operation, end_share);
  if (outcome == Outcome::closed) has_closed_.wait(false);
  if (outcome != Outcome::closed && outcome != Outcome::succeeded)
    throw std::logic_error("a share could not be ended");
}

void Member::close() {
  is_closing_ = true;
  context.close(patience);
  board.tally.add(Operation::close_context);
  has_closed_ = true;
  has_closed_.notify_all();
}

}  // namespace peerlane::test::chaos
