#pragma once

#include "transfer/rdma_exchange.hpp"
#include "transfer/relay.hpp"

namespace peerlane::transfer {

/// The asking end of one link.
class Carrier {
 public:
  /// The GPU buffer that a `cuda_ipc` link is to have.
  struct RelayWish {
    int near_gpu = 0;
    int far_gpu = 0;
    /// The owner's GPU, if it is another than the near one.
    std::optional<cuda::Uuid> lender{};

    friend auto operator<=>(const RelayWish&, const RelayWish&) = default;
  };

  /// It blocks while it agrees on a relay.
  Carrier(Link link, std::uint64_t number, Lane lane, const std::optional<RelayWish>& relay);

  /// Moves a chunk, or fails its work. False if the link is left out of step, and must be dropped. If it
  /// throws, bytes of a put may still be on their way.
  bool exchange(const Chunk& chunk);

  void while_waiting(os::Task task) { link_.while_waiting(std::move(task)); }

  std::uint64_t number() const { return number_; }
  os::Duration round_trip() const { return round_trip_; }
  /// Its rail has been cut since it was made.
  bool is_shut() const { return link_.channel().socket().is_shut(); }
  bool has_carried() const { return has_carried_; }

 private:
  void ask(const Chunk& chunk, wire::Carriage carriage = wire::Carriage::in_channel);
  bool exchange_in_channel(const Chunk& chunk);
  bool exchange_through_relay(const Chunk& chunk);
  /// False if the owner refused, which fails the work.
  bool hear_verdict(sync::Work& work);

  Link link_;
  std::uint64_t number_;
  Lane lane_;
  os::Duration round_trip_;
  std::optional<Relay> relay_;
  /// Why it has none, if it should have one.
  std::string detour_;
  RdmaAsker rdma_;
  /// The one whose views the owner remembers.
  std::uint64_t last_transfer_ = 0;
  bool has_carried_ = false;
};

}  // namespace peerlane::transfer
