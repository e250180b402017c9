#pragma once

// The short way from one stream to another, for a message that is one run on a GPU. Each side launches one
// shuttle kernel, which tells the other side through a baton. No transfer is prepared, and no frame is sent.

#include "copier/shuttle.hpp"
#include "messaging/receiver.hpp"
#include "messaging/sender.hpp"

namespace peerlane::messaging {

// Both take the posting; or are null, and have done nothing, if the message does not suit or would have to
// wait.

transfer::SharedStatus send_by_shuttle(const Services& services, Sender& sender, Posting& posting,
                                       const cuda::CallerStream& stream);

transfer::SharedStatus receive_by_shuttle(const Services& services, Receiver& receiver, Posting& posting,
                                          const cuda::CallerStream& stream);

/// Where a posting's bytes begin, if a shuttle on that GPU may copy them.
inline std::optional<layout::Address> shuttle_run(const Posting& posting, int gpu) {
  if (posting.sms.is_set() || posting.view->device() != Device::cuda(gpu)) return std::nullopt;
  return single_run(*posting.view);
}

/// The part of a job that names the parcel, whose bytes are at `slot` in its outbox.
inline copier::kernel::ShuttleJob job_for(const wire::Parcel& parcel, const Baton& baton,
                                          layout::Address slot) {
  copier::kernel::ShuttleJob job{};
  job.bytes = parcel.bytes;
  job.stamp_address = parcel.stamp ? slot + wire::Parcel::stamp_offset(parcel.bytes) : 0;
  job.stamp = parcel.stamp.value_or(0);
  job.number = parcel.flag->value;
  job.begun = baton.begun.address();
  job.ready = baton.ready.address();
  return job;
}

}  // namespace peerlane::messaging
