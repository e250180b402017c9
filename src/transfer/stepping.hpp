#pragma once

// How a leg uses the kernels that wait behind a gate. On the caller's own stream they cannot be blocked by
// it, as they might be on one of the library's.

#include "streams/passage.hpp"
#include "transfer/engine.hpp"

namespace peerlane::transfer {

/// What to queue for a leg, which may be nothing.
streams::Steps steps_for(const Leg& leg, int gpu);

/// The same for a near view whose other side is not known yet. If that is likely to be GPU memory, one step
/// moves any size.
streams::Steps steps_for(const shares::View& view, route::SmLimit sms, streams::Steps::Kind kind, int gpu,
                         bool from_gpu);

/// The order that makes the first step move all of the leg, if one can.
std::optional<streams::Order> single_order(const Leg& leg, const streams::Gate& gate);

bool can_be_stepped(const Leg& leg, const streams::Gate& gate);

/// Moves the leg through pinned memory, a step at a time: the stream's kernels do the GPU's half, and the
/// engine does the host's. Blocks.
void move_in_steps(Engine& engine, const Leg& leg, const sync::SharedWork& work,
                   streams::SharedPassage passage);

}  // namespace peerlane::transfer
