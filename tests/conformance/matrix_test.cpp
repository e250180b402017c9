// Every lane, between every two kinds of memory, in both directions, against the reference.
// While a transfer runs, the far application sits in `read` and makes no call.

#include "conformance/checks.hpp"

namespace peerlane::test {
namespace {

using Conformance = WiredTest;

// One test for each wiring, because connecting and mapping cost more than all the copies.
TEST_P(Conformance, MatchesTheReference) {
  const CapturedLog log;
  Link link(GetParam());
  ASSERT_NO_FATAL_FAILURE(Checks(link, GetParam().lane()).every_shape());
  // The weights tie a destination to two sources, which the first such copy of a process mentions.
  const std::string tied =
      "'0' and '6' are tied in the destination but not in the source, so only '6' is copied\n";
  EXPECT_TRUE(log.text().empty() || log.text() == tied) << log.text();
}

std::vector<Wiring> all_wirings(bool with_gpu) {
  using enum Memory;
  constexpr std::array memories{pageable, allocated, pinned, gpu, gpu_allocated, gpu_pool};
  std::vector<Wiring> wirings;
  for (const Path path : {Path::one_context, Path::two_contexts, Path::cuda_ipc, Path::shm, Path::network}) {
    for (const Memory near : memories) {
      for (const Memory far : memories) {
        const Wiring wiring{path, near, far};
        if (path == Path::cuda_ipc && !is_on_gpu(far)) continue;
        if (wiring.needs_gpu() == with_gpu) wirings.push_back(wiring);
      }
    }
  }
  return wirings;
}

/// These differ from other GPU memory only in how they are mapped, so they do not meet every other kind.
std::vector<Wiring> with_chunked_memory(std::vector<Wiring> wirings) {
  using enum Memory;
  for (const Path path : {Path::one_context, Path::two_contexts, Path::cuda_ipc, Path::shm, Path::network})
    wirings.push_back({path, gpu_chunks, gpu_chunks});
  for (const Memory near : {pageable, pinned, gpu}) wirings.push_back({Path::cuda_ipc, near, gpu_chunks});
  wirings.push_back({Path::cuda_ipc, gpu_chunks, gpu_pool});
  wirings.push_back({Path::cuda_ipc, gpu, gpu_fabric});
  return wirings;
}

INSTANTIATE_WIRED(Host, Conformance, all_wirings(false));
INSTANTIATE_WIRED(Gpu, Conformance, with_chunked_memory(all_wirings(true)));

}  // namespace
}  // namespace peerlane::test
