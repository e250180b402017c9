#pragma once

#include <atomic>
#include <functional>

#include "chaos/board.hpp"
#include "chaos/notices.hpp"

namespace peerlane::test::chaos {

/// A context, and what the threads that use it share. It is closed under their feet.
class Member {
 public:
  Member(const Settings& settings, Board& board, std::vector<Lane> lanes);

  /// Makes calls of the library, and counts how they end. What no fault can explain is thrown on, and so is a
  /// `Timeout` or a `StillInUse`, since no fault lasts as long as `patience`.
  Outcome attempt(Operation operation, const std::function<void()>& calls);

  /// The same for a transfer, which is sometimes cancelled at a random moment, and otherwise once `give_up`
  /// says so. It is done when this returns.
  Outcome run(Operation operation, Dice& dice, const std::function<Transfer()>& start,
              const std::function<bool()>& give_up = {});

  /// These return once no peer touches the memory, if need be because the whole context has closed.
  void revoke(const Text& token);
  void close_region(Buffer& buffer);

  void close();
  bool is_closing() const { return is_closing_; }

  const Settings& settings;
  Board& board;
  Context context;
  Notices notices;

 private:
  Outcome outcome_of(const std::function<void()>& calls) const;
  void fence(Operation operation, const std::function<void()>& end_share);

  std::atomic<bool> is_closing_ = false;
  std::atomic<bool> has_closed_ = false;
};

}  // namespace peerlane::test::chaos
