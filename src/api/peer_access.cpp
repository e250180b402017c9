#include "peerlane/peer_access.hpp"

#include <fmt/core.h>

#include <array>

#include "cuda/gpu.hpp"
#include "memory/peer_access.hpp"
#include "peerlane/error.hpp"
#include "probe/machine.hpp"
#include "probe/trial.hpp"

namespace peerlane {
namespace {

constexpr Seconds default_patience{10};

void check_numbers(int gpu, int peer) {
  if (gpu < 0 || peer < 0)
    throw std::invalid_argument(
        fmt::format("a GPU's number cannot be negative, as {} is", std::min(gpu, peer)));
}

void require_gpus(int gpu, int peer) {
  check_numbers(gpu, peer);
  cuda::require_gpu(gpu);
  cuda::require_gpu(peer);
}

/// Each direction in which peer access can be had.
std::vector<std::pair<int, int>> able_pairs() {
  std::vector<std::pair<int, int>> pairs;
  for (int gpu = 0, count = gpu_count(); gpu < count; ++gpu) {
    for (int peer = 0; peer < count; ++peer) {
      if (gpu != peer && memory::can_access_peer(gpu, peer)) pairs.emplace_back(gpu, peer);
    }
  }
  return pairs;
}

void disable(std::span<const std::pair<int, int>> pairs, TimeLimit timeout) {
  memory::disable_peer_access(pairs, os::deadline_after(timeout.value_or(default_patience)));
  probe::note_news();
}

}  // namespace

bool can_access_peer(int gpu, int peer) {
  check_numbers(gpu, peer);
  return gpu == peer || memory::can_access_peer(gpu, peer);
}

void clear_cache() {
  memory::forget_peer_answers();
  probe::forget_verdicts();
  probe::forget_machine();
}

void enable_peer_access(int gpu, int peer) {
  require_gpus(gpu, peer);
  if (gpu == peer) return;
  memory::enable_peer_access(gpu, peer);
  probe::note_news();
}

int enable_peer_access() {
  const std::vector pairs = able_pairs();
  for (const auto& [gpu, peer] : pairs) enable_peer_access(gpu, peer);
  return static_cast<int>(pairs.size());
}

void disable_peer_access(int gpu, int peer, TimeLimit timeout) {
  require_gpus(gpu, peer);
  if (gpu != peer) disable(std::array{std::pair(gpu, peer)}, timeout);
}

void disable_peer_access(TimeLimit timeout) { disable(able_pairs(), timeout); }

bool peer_access_enabled(int gpu, int peer) {
  check_numbers(gpu, peer);
  return gpu == peer || (std::max(gpu, peer) < gpu_count() && memory::is_peer_access_enabled(gpu, peer));
}

bool peer_access_enabled() {
  const std::vector pairs = able_pairs();
  return !pairs.empty() && std::ranges::all_of(pairs, [](const auto& pair) {
    return memory::is_peer_access_enabled(pair.first, pair.second);
  });
}

std::string_view to_string(PeerTrial::Outcome outcome) {
  constexpr std::array<std::string_view, 5> names{"passed", "unsupported", "corrupted", "stalled", "failed"};
  return names.at(static_cast<std::size_t>(outcome));
}

PeerTrial try_peer_access(int gpu, int peer, TimeLimit timeout) {
  require_gpus(gpu, peer);
  const auto patience =
      std::chrono::ceil<os::Duration>(*with_defaults({.trial_timeout = timeout}).trial_timeout);
  try {
    const memory::PeerAccessHold hold = gpu == peer ? nullptr : memory::hold_peer_access(gpu, peer);
    return probe::try_anew(probe::Trial::between(gpu, peer, PeerMode::automatic, patience));
  } catch (const Unsupported& error) {
    return {PeerTrial::Outcome::unsupported, error.what()};
  } catch (const Error& error) {
    return {PeerTrial::Outcome::failed, error.what()};
  }
}

}  // namespace peerlane
