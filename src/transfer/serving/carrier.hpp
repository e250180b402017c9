#pragma once

#include "transfer/serving/lane_exchanges.hpp"

namespace peerlane::transfer {

/// The asking end of one link.
class Carrier {
 public:
  /// It blocks while it agrees on a relay.
  Carrier(Link link, std::uint64_t number, Lane lane, const std::optional<RelayWish>& relay)
      : link_(std::move(link)),
        number_(number),
        round_trip_(lane == Lane::tcp ? os::round_trip_time(link_.channel().socket().fd()) : os::Duration()),
        asker_(make_asker(lane, link_, relay)) {}
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;

  /// See `Asker::exchange`.
  bool exchange(const Chunk& chunk) {
    const bool is_in_step = asker_->exchange(chunk);
    has_carried_ = true;
    return is_in_step;
  }

  void while_waiting(os::Task task) { link_.while_waiting(std::move(task)); }

  std::uint64_t number() const { return number_; }
  os::Duration round_trip() const { return round_trip_; }
  /// Its rail has been cut since it was made.
  bool is_shut() const { return link_.channel().socket().is_shut(); }
  bool has_carried() const { return has_carried_; }

 private:
  Link link_;
  std::uint64_t number_;
  os::Duration round_trip_;
  std::unique_ptr<Asker> asker_;
  bool has_carried_ = false;
};

}  // namespace peerlane::transfer
