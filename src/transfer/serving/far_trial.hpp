#pragma once

// A trial of peer access to a GPU on which only a peer has a context. The peer lends the buffer, and fills
// and checks it.

#include "cuda/driver.hpp"
#include "probe/pattern_buffer.hpp"
#include "transfer/serving/link.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::transfer {

/// The asking end, on a new `cuda_ipc` link. The buffer is on `owner`, and is mapped for `gpu`.
std::unique_ptr<probe::TrialTarget> borrow_trial_target(Link link, const cuda::Uuid& owner, int gpu,
                                                        os::Duration patience);

/// The serving end's part in each step.
wire::PatternResult answer_trial(probe::PatternBuffer& buffer, const wire::PatternRequest& request);

}  // namespace peerlane::transfer
