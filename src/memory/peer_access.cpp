#include "memory/peer_access.hpp"

#include <fmt/core.h>

#include <map>
#include <mutex>

#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "os/log.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {
namespace {

using cuda::check;
using cuda::driver;
using cuda::PointerAttribute;

struct Answers {
  std::mutex mutex;
  std::map<std::pair<int, int>, bool> by_pair;
};

struct Direction {
  PeerAccessHold hold = std::make_shared<char>();
  bool is_ours = false;
  bool is_disabled = false;
};

struct Directions {
  std::mutex mutex;
  std::map<std::pair<int, int>, Direction> by_pair;
};

Directions& directions() { return os::per_process<Directions>(); }

/// Only under the lock.
Direction& direction(int gpu, int peer) { return directions().by_pair[{gpu, peer}]; }

bool ask_driver(int gpu, int peer) {
  try {
    if (gpu_count() == 0) return false;
    cuda::require_gpu(gpu);
    cuda::require_gpu(peer);
    int answer = 0;
    check(driver().cuDeviceCanAccessPeer(&answer, cuda::handle_of(gpu), cuda::handle_of(peer)),
          "asking the driver");
    return answer != 0;
  } catch (const Error& error) {
    os::log(LogLevel::warning, "cuda:{} is taken to have no peer access to cuda:{}: {}", gpu, peer,
            error.what());
    return false;
  }
}

/// Whether the kernels of `gpu` can use that address.
bool reaches(int gpu, Address address) {
  const cuda::OnGpu on_gpu(gpu);
  Address seen = 0;
  return driver().cuPointerGetAttribute(&seen, PointerAttribute::device_pointer, address) == cuda::success &&
         seen == address;
}

/// A little `cudaMalloc` memory. The driver does not tell whether peer access is enabled, but it does tell
/// whether a GPU reaches an address.
Address landmark_on(int gpu) {
  struct Landmark {
    std::mutex mutex;
    std::shared_ptr<Block> block;
  };
  Landmark& landmark = os::per_process<std::array<Landmark, cuda::max_gpus>>().at(gpu);
  const std::lock_guard lock(landmark.mutex);
  if (!landmark.block) landmark.block = allocate_scratch(1, gpu);
  return landmark.block->address();
}

void require_ability(int gpu, int peer) {
  if (!can_access_peer(gpu, peer))
    throw Unsupported(fmt::format("the driver gives cuda:{} no peer access to cuda:{}", gpu, peer));
}

/// The application may have enabled it since it was disabled.
void require_consent(const Direction& state, int gpu, int peer) {
  if (state.is_disabled && !is_peer_access_enabled(gpu, peer)) {
    throw Unsupported(fmt::format(
        "peer access of cuda:{} to cuda:{} has been disabled; enable_peer_access brings it back", gpu, peer));
  }
}

/// Asks each time, since the application may have disabled it behind our back.
void switch_on(Direction& state, int gpu, int peer) {
  const cuda::ContextHandle context = cuda::primary_context(peer);
  const cuda::OnGpu on_gpu(gpu);
  const cuda::Result result = driver().cuCtxEnablePeerAccess(context, 0);
  if (result == cuda::peer_access_already_enabled) return;
  check(result, fmt::format("enabling peer access of cuda:{} to cuda:{}", gpu, peer).c_str());
  state.is_ours = true;
}

/// False if a plan has just been started with it.
bool switch_off(Direction& state, int gpu, int peer) {
  const std::weak_ptr<const void> others = std::exchange(state.hold, nullptr);
  state.hold = others.lock();
  if (state.hold) return false;
  state.hold = std::make_shared<char>();
  if (state.is_ours) {
    const cuda::OnGpu on_gpu(gpu);
    const cuda::Result result = driver().cuCtxDisablePeerAccess(cuda::primary_context(peer));
    if (result != cuda::peer_access_not_enabled) check(result, "disabling peer access");
  }
  state.is_ours = false;
  state.is_disabled = true;
  return true;
}

bool is_open_to(int gpu, cuda::PoolHandle pool) {
  cuda::AccessDescription wanted{{.id = gpu}};
  int flags = 0;
  check(driver().cuMemPoolGetAccess(&flags, pool, &wanted.location), "looking at a memory pool");
  return flags == wanted.flags;
}

void open_chunk(int gpu, const Chunk& chunk) {
  const cuda::AccessDescription wanted{{.id = gpu}};
  unsigned long long flags = 0;
  check(driver().cuMemGetAccess(&flags, &wanted.location, chunk.start), "looking at cuMem memory");
  if (flags != static_cast<unsigned>(wanted.flags))
    check(driver().cuMemSetAccess(chunk.start, chunk.size, &wanted, 1),
          "opening cuMem memory to another GPU");
}

bool open_segment(int gpu, Address address, std::uint64_t size, int owner) {
  const cuda::PointerFacts facts = cuda::inspect(address);
  if (facts.is_managed) return true;
  if (facts.has_legacy_handle) {
    if (reaches(gpu, address)) return true;
    throw Error(fmt::format(
        "peer access does not cover that memory, which is not of the primary context of cuda:{}", owner));
  }
  cuda::PoolHandle pool = nullptr;
  if (driver().cuPointerGetAttribute(&pool, PointerAttribute::mempool_handle, address) == cuda::success &&
      pool != nullptr) {
    return is_open_to(gpu, pool);
  }
  const std::optional<std::vector<Chunk>> chunks = chunks_under(address, size, owner);
  if (!chunks) throw Revoked("the GPU memory under a region has been freed or replaced; register it again");
  for (const Chunk& chunk : *chunks) open_chunk(gpu, chunk);
  return true;
}

}  // namespace

bool can_access_peer(int gpu, int peer) {
  auto& answers = os::per_process<Answers>();
  const std::lock_guard lock(answers.mutex);
  const auto [entry, is_new] = answers.by_pair.try_emplace({gpu, peer});
  if (is_new) entry->second = ask_driver(gpu, peer);
  return entry->second;
}

void forget_peer_answers() {
  auto& answers = os::per_process<Answers>();
  const std::lock_guard lock(answers.mutex);
  answers.by_pair.clear();
}

void require_peer_access(int gpu, int peer) {
  require_ability(gpu, peer);
  const std::lock_guard lock(directions().mutex);
  Direction& state = direction(gpu, peer);
  require_consent(state, gpu, peer);
}

PeerAccessHold hold_peer_access(int gpu, int peer) {
  require_ability(gpu, peer);
  const std::lock_guard lock(directions().mutex);
  Direction& state = direction(gpu, peer);
  require_consent(state, gpu, peer);
  switch_on(state, gpu, peer);
  return state.hold;
}

void enable_peer_access(int gpu, int peer) {
  require_ability(gpu, peer);
  const std::lock_guard lock(directions().mutex);
  Direction& state = direction(gpu, peer);
  switch_on(state, gpu, peer);
  state.is_disabled = false;
}

void disable_peer_access(std::span<const std::pair<int, int>> pairs, os::Deadline deadline) {
  std::pair<int, int> held;
  // The lock is not kept while waiting, since a transfer that holds one pair may be about to ask for another.
  const bool is_done = os::poll_until(deadline, [&] {
    const std::lock_guard lock(directions().mutex);
    std::vector<std::pair<int, int>> ours;
    for (const auto& [gpu, peer] : pairs) {
      Direction& state = direction(gpu, peer);
      if (!state.is_ours && is_peer_access_enabled(gpu, peer)) continue;
      held = ours.emplace_back(gpu, peer);
      if (state.hold.use_count() > 1) return false;
    }
    return std::ranges::all_of(ours, [&](const auto& pair) {
      held = pair;
      return switch_off(direction(pair.first, pair.second), pair.first, pair.second);
    });
  });
  if (!is_done) {
    throw StillInUse(
        fmt::format("a transfer or a CUDA graph still uses the peer access of cuda:{} to cuda:{}; destroy "
                    "any such graph, "
                    "and repeat this call",
                    held.first, held.second));
  }
}

bool is_peer_access_enabled(int gpu, int peer) {
  return can_access_peer(gpu, peer) && cuda::has_context(gpu) && cuda::has_context(peer) &&
         reaches(gpu, landmark_on(peer));
}

bool Grants::open_to(int gpu, const layout::Segments& segments, int owner) {
  static_assert(cuda::max_gpus <= 64);
  const std::uint64_t bit = std::uint64_t{1} << gpu;
  if (gpu == owner || (opened_ & bit) != 0) return true;
  const cuda::OnGpu on_gpu(owner);
  for (std::size_t i = 0; i < segments.addresses.size(); ++i) {
    if (!open_segment(gpu, segments.addresses[i], segments.sizes[i], owner)) return false;
  }
  opened_ |= bit;
  return true;
}

}  // namespace peerlane::memory
