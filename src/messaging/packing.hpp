#pragma once

// How a send comes by its contents: as a copy in its envelope, a copy in the outbox, or a share of its own.

#include "messaging/sender.hpp"

namespace peerlane::messaging {

bool suits_outbox(const Posting& posting, int gpu);

/// For a send whose stream has reached its gate. Blocks briefly, since earlier messages may be just leaving.
std::optional<Outbox::Slot> await_room(Sender& sender, Send& send);

/// `stream` is null if there is none, or if the send has a passage already.
void pack(const Services& services, const std::shared_ptr<Sender>& sender, const SharedSend& send,
          sync::Prerequisites after, const cuda::CallerStream* stream,
          const std::optional<Outbox::Slot>& slot);

}  // namespace peerlane::messaging
