#pragma once

// What a CUDA graph does on the host.

#include "cuda/caller_stream.hpp"
#include "os/thread_pool.hpp"

namespace peerlane::streams {

// Both take a stream that is being captured, and run their task on a thread of the driver. It must not call
// the driver, nor block; and nor may dropping it.

/// Once the graph, and all that was made from it, is destroyed and has ended.
void when_graph_is_gone(const cuda::CallerStream& stream, os::Task task);

/// Each time that a replay gets this far.
void at_each_replay(const cuda::CallerStream& stream, os::Task task);

}  // namespace peerlane::streams
