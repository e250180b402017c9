#pragma once

// The short way from one stream to another, for a message that is one run on a GPU. Each side launches one
// shuttle kernel, which tells the other side through a baton. No transfer is prepared, and no frame is sent.

#include "messaging/delivery.hpp"
#include "messaging/sender.hpp"

namespace peerlane::messaging {

// Both are false, and have done nothing, if the message does not suit.

/// The send has its place, and holds a flag and the slot.
bool send_by_shuttle(const Services& services, const std::shared_ptr<Sender>& sender, const SharedSend& send,
                     const Outbox::Slot& slot, const cuda::CallerStream& stream);

bool receive_by_shuttle(const Services& services, const SharedReceive& receive,
                        const std::shared_ptr<EnvelopeRing>& ring, const wire::Parcel& parcel,
                        const MappedOutbox& outbox, const cuda::CallerStream& stream);

}  // namespace peerlane::messaging
