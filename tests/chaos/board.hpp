#pragma once

// How the processes of a run find each other's work, without the library. A process may be killed or frozen
// at any instruction, so nothing here has a lock that another process would wait for.

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "chaos/buffer.hpp"
#include "os/shared_memory.hpp"

namespace peerlane::test::chaos {

/// A token or an address.
class Text {
 public:
  Text() = default;
  explicit Text(const std::string& text);
  std::string_view get() const { return characters_.data(); }

 private:
  std::array<char, 512> characters_{};
};

/// Pages that their owner invites one taker to get, to put, or to send a message to.
struct Offer {
  enum class Kind { get, put, message };

  /// No other offer has it. It is the text of the notice and the tag of the message.
  std::uint64_t serial = 0;
  Kind kind = Kind::get;
  Pages pages;
  /// For a message, the owner's address.
  Text token;
  Text signal_token;

  Bytes contents() const { return random_bytes(pages.bytes(), serial); }
};

/// Where one thread posts its offers, one at a time.
class Stall {
 public:
  enum class State { withdrawn, posted, taken, copying, succeeded, failed };

  void post(const Offer& offer);
  void withdraw() { word_ = 0; }
  State state_of(const Offer& offer) const;

  std::optional<Offer> take();
  void note_copying(const Offer& offer) { advance(offer, State::taken, State::copying); }
  void finish(const Offer& offer, bool succeeded);

 private:
  bool advance(const Offer& offer, State from, State to);

  /// The serial number and the state.
  std::atomic<std::uint64_t> word_ = 0;
  Offer offer_;
};

struct Board {
  std::atomic<std::uint64_t> serials = 0;
  std::array<Stall, processes * members_a_process * stalls_a_member> stalls;
  Tally tally;
};

/// Memory for a board, which processes that are started later inherit.
class SharedBoard {
 public:
  SharedBoard();
  /// In such a process.
  explicit SharedBoard(int descriptor);

  int descriptor() const { return memory_.fd()->get(); }
  Board& operator*() const { return *reinterpret_cast<Board*>(memory_.data()); }
  Board* operator->() const { return &**this; }

 private:
  os::SharedMemory memory_;
};

}  // namespace peerlane::test::chaos
