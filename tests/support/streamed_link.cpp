#include "support/streamed_link.hpp"

#include <algorithm>
#include <cstring>

namespace peerlane::test {

StreamedLink::StreamedLink(Wiring wiring, ArenaSize size, const Options& options)
    : Link(wiring, size, options),
      slab_bytes_(size.slab_bytes),
      supplied_(size.bytes()),
      seen_(size.bytes()),
      spoilage_(Bytes(size.bytes(), 0xee)) {
  refill(0);
  near.arena.fill(0);
}

StreamedLink::~StreamedLink() { EXPECT_TRUE(stream.finishes()); }

void StreamedLink::refill(std::uint64_t seed) {
  near_model = random_bytes(near.arena.size(), 2 * seed);
  std::ranges::copy(near_model, supplied_.data());
  far.fill(2 * seed + 1);
  far_model = random_bytes(near.arena.size(), 2 * seed + 1);
}

Transfer StreamedLink::queue_around(const std::function<Transfer()>& start) {
  queue_slabs([&](std::uint8_t* slab, std::int64_t at) { queue_copy(slab, supplied_.data() + at); });
  Transfer transfer = start();
  queue_slabs([&](std::uint8_t* slab, std::int64_t at) { queue_copy(seen_.data() + at, slab); });
  queue_slabs([&](std::uint8_t* slab, std::int64_t at) { queue_copy(slab, spoilage_.data() + at); });
  return transfer;
}

testing::AssertionResult StreamedLink::stream_saw_model() {
  if (auto finished = stream.finishes(); !finished) return finished;
  if (auto same = same_bytes(seen_.bytes(), near_model); !same) return same << ", in what the stream read";
  return same_bytes(near.arena.read(), spoilage_.bytes()) << ", in near memory after the stream's last write";
}

testing::AssertionResult StreamedLink::ends_as_modelled() {
  if (auto saw = stream_saw_model(); !saw) return saw;
  return same_bytes(far.read(), far_model) << ", in far memory";
}

void StreamedLink::queue_slabs(const std::function<void(std::uint8_t*, std::int64_t)>& queue) const {
  for (std::int64_t at = 0; at < near.arena.size(); at += slab_bytes_) queue(near.arena.pointer(at), at);
}

void StreamedLink::queue_copy(void* dst, const void* src) const {
  // Between two host buffers, CUDA's own copy may block the caller.
  if (is_on_gpu(wiring.near)) {
    stream.copy(dst, src, slab_bytes_);
  } else {
    stream.run([dst, src, size = slab_bytes_] { std::memcpy(dst, src, size); });
  }
}

std::vector<Wiring> direct_wirings() {
  return {{Path::one_context, Memory::gpu, Memory::gpu}, {Path::cuda_ipc, Memory::gpu, Memory::gpu}};
}

std::vector<Wiring> staged_wirings() {
  return {{Path::shm, Memory::gpu, Memory::gpu}, {Path::network, Memory::gpu, Memory::gpu}};
}

std::vector<Wiring> gpu_wirings_between_processes() {
  return std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}} + staged_wirings();
}

std::vector<Wiring> operator+(std::vector<Wiring> first, const std::vector<Wiring>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Peer introduce(Link& link) {
  Peer peer = link.near.context.connect(link.far.address(), {.timeout = patience});
  link.far.call([](Site& site) { site.kept = site.context.accept(patience); });
  return peer;
}

bool revoke_is_held_up(FarSite& far, const std::string& token) {
  return far.call(
      [](Site& site, const std::string& share) -> bool {
        return throws<StillInUse>([&] { site.context.revoke(share, moment); });
      },
      token);
}

}  // namespace peerlane::test
