#pragma once

#include "cuda/caller_stream.hpp"
#include "os/thread_pool.hpp"

namespace peerlane::streams {

/// Runs `task` once the graph that the stream is being captured into, and all that was made from it, is
/// destroyed and has ended. That is on a thread of the driver, so the task must not call the driver, nor
/// block; and nor may dropping it.
void when_graph_is_gone(const cuda::CallerStream& stream, os::Task task);

}  // namespace peerlane::streams
