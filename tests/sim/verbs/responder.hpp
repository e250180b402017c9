#pragma once

// The far end of one requester's wire: it carries out the requests, one after another, and answers them.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "wire.hpp"

namespace peerlane::sim::verbs {

class QueuePair;

class Responder {
 public:
  explicit Responder(Descriptor socket) : wire_(std::move(socket)) {}

  /// Takes in what has come, and answers what was left.
  void exchange();
  /// Does what can be done now. Gives the time by which it must be called again.
  Time advance();
  /// Drops everything if it is addressed to that queue pair, except a verdict that is due.
  void abandon(const QueuePair& queue_pair);

  [[nodiscard]] bool is_finished() const { return finished_; }
  [[nodiscard]] std::uint64_t held_bytes() const;
  [[nodiscard]] Wire& wire() { return wire_; }

 private:
  void read_greeting();
  [[nodiscard]] bool is_expected() const;
  /// Deals with the first packet of the inbox, or a part of it, unless something stands in the way.
  Hearing step();
  [[nodiscard]] ibv_wc_status check(const Header& request) const;
  void serve_read(const Header& request);
  void land(Packet& packet);
  void conclude(ibv_wc_status status);
  bool send_verdict();
  void tell(Hearing hearing);

  Wire wire_;
  std::optional<Greeting> greeting_;
  Device* device_ = nullptr;
  QueuePair* target_ = nullptr;           ///< Null before the greeting, and once abandoned.
  std::size_t moved_ = 0;                 ///< Of the request in progress.
  std::optional<ibv_wc_status> verdict_;  ///< Yet to be sent.
  Hearing told_ = Hearing::listening;
  bool finished_ = false;
};

}  // namespace peerlane::sim::verbs
