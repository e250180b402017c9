#pragma once

// What a direct end needs: far memory that stays where it is, and a way to get kernels out of it.

#include "channels/mailbox.hpp"
#include "transfer/far_hold.hpp"
#include "transfer/planning/itinerary.hpp"

namespace peerlane::channels {

/// Contiguous far memory, with its leases and mappings held.
class HeldMemory {
 public:
  /// Whether a kernel could make that put with its own stores.
  static bool is_possible(const transfer::Itinerary& put);

  /// Holds the destination. Throws if it has been revoked.
  explicit HeldMemory(std::shared_ptr<const transfer::Itinerary> put);

  /// In this process.
  memory::Address address() const;

 private:
  std::shared_ptr<const transfer::Itinerary> put_;  // First, since it has the leases' table.
  transfer::FarHold hold_;
};

/// Lets no more threads into the far memory, and blocks until those inside have left. Throws if the GPU has
/// faulted, which has ended them too.
void shut_gate(int gpu, detail::ChannelCounters* counters, const Mailbox& mailbox);

}  // namespace peerlane::channels
