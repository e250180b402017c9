#include "transfer/planning/router.hpp"

#include <fmt/core.h>

#include "copier/copier.hpp"
#include "copier/relay_buffers.hpp"
#include "memory/peer_access.hpp"
#include "peerlane/error.hpp"
#include "probe/machine.hpp"
#include "probe/trial.hpp"
#include "topology/spelling.hpp"

namespace peerlane::transfer {

/// Numbers the GPUs as this process does.
class Router::LiveMap final : public route::GpuMap {
 public:
  LiveMap(Router& router, const Question& question, std::uint64_t relays, const peers::SharedPeer& owner)
      : router_(router), question_(question), relays_(relays), owner_(owner), topology_(probe::machine()) {}

  /// False if asking again later may give another answer.
  bool is_settled() const { return is_settled_; }

  int count() const override { return gpu_count(); }
  std::string name(int gpu) const override {
    return gpu == unseen ? "the peer's GPU" : to_string(Device::cuda(gpu));
  }

  peerlane::Link link(int from, int to) const override {
    const Gpu* a = find(from);
    const Gpu* b = find(to);
    return a != nullptr && b != nullptr ? topology_.link(a->id, b->id) : peerlane::Link();
  }

  std::optional<std::string> against_relay(int gpu) const override {
    if ((relays_ >> gpu & 1) != 0) return std::nullopt;
    return router_.routing_.relays ? "not among the relays allowed"
                                   : "not in use by this process, and not listed in routing's relays";
  }

  route::Obstacle against_access(int mover, int owner) override {
    if (!question_.veto.empty()) return {question_.veto, true};
    if (!is_ours(mover))
      return {fmt::format("this process has no CUDA context on {}, and makes none unasked", name(mover))};
    if (question_.closed_pools.contains({mover, owner})) {
      return {
          fmt::format("the memory on {} is of a cudaMallocAsync pool that is not open to {}; open it with "
                      "cudaMemPoolSetAccess, or use allocate()",
                      name(owner), name(mover))};
    }
    try {
      if (owner != unseen) memory::require_peer_access(mover, owner);
      const probe::Trial trial = trial_of(mover, owner);
      if (const std::optional<PeerTrial> fault = probe::known_fault(trial)) return {fault->detail, true};
      const memory::PeerAccessHold hold = is_ours(owner) ? memory::hold_peer_access(mover, owner) : nullptr;
      // Later on, a stream might be waiting, and loading the kernels would wait for it.
      copier::Copier::prepare(mover);
      if (is_nvlink(link(mover, owner).link_class)) return {};
      return obstacle_from(probe::verdict_of(trial), owner);
    } catch (const Unsupported& error) {
      return {error.what()};
    } catch (const Error& error) {
      is_settled_ = false;
      return {error.what(), true};
    }
  }

  route::Obstacle against_buffer(int relay) override {
    try {
      copier::RelayBuffers::of(relay).reserve();
      return {};
    } catch (const Error& error) {
      is_settled_ = false;
      return {fmt::format("it has no room for a buffer: {}", error.what()), true};
    }
  }

  std::optional<route::Detour> detour(int src, int dst, std::vector<std::string>& reasons) const override {
    if (!is_ours(src) || !is_ours(dst) || find(src) == nullptr || find(dst) == nullptr) return std::nullopt;
    std::optional<route::Detour> detour = route::detour_in(topology_, find(src)->id, find(dst)->id, reasons);
    if (!detour) return std::nullopt;
    // The topology's ids mean nothing to verbs.
    for (NearestNic* end : {&detour->out, &detour->in}) end->nic = topology_.find_nic(end->nic)->name;
    return detour;
  }

  std::string against_detour(int src, int dst, const route::Detour& detour) override {
    return router_.trials_.against_detour(src, dst, detour);
  }

 private:
  bool is_ours(int gpu) const { return gpu != question_.far || question_.far_is_in_use; }

  const Gpu* find(int gpu) const {
    return topology_.find_gpu(gpu == unseen ? "GPU-" + topology::spell_uuid(question_.far_uuid) : name(gpu));
  }

  bool is_claimed(int mover, int owner) const {
    // The driver has been asked about any GPU that it shows.
    if (owner != unseen) return true;
    const peerlane::Link way = link(mover, owner);
    return way.peer_access == PeerStatus::ok || way.peer_read == PeerStatus::ok ||
           way.peer_write == PeerStatus::ok;
  }

  probe::Trial trial_of(int mover, int owner) const {
    const PeerMode mode = *router_.routing_.peer_mode;
    const auto patience = std::chrono::ceil<os::Duration>(*router_.routing_.trial_timeout);
    if (is_ours(owner)) return probe::Trial::between(mover, owner, mode, patience);
    const auto borrow = [this, mover, patience] {
      return router_.trials_.borrow_target(owner_, question_.far_uuid, mover, patience);
    };
    return {mover, question_.far_uuid, name(owner), mode, patience, borrow, is_claimed(mover, owner)};
  }

  route::Obstacle obstacle_from(const PeerTrial& verdict, int owner) {
    if (verdict.outcome == PeerTrial::Outcome::passed) return {};
    const std::string cure = owner == unseen ? "; let this process see that GPU too" : "";
    if (verdict.outcome == PeerTrial::Outcome::unsupported) return {verdict.detail + cure};
    if (verdict.outcome != PeerTrial::Outcome::failed) return {verdict.detail, true};
    is_settled_ = false;
    return {verdict.detail + cure, true};
  }

  Router& router_;
  const Question& question_;
  std::uint64_t relays_;
  const peers::SharedPeer& owner_;
  Topology topology_;
  bool is_settled_ = true;
};

std::uint64_t Router::relays() const {
  std::uint64_t allowed = 0;
  for (int gpu = 0, count = gpu_count(); gpu < count; ++gpu) {
    if (routing_.relays ? std::ranges::count(*routing_.relays, gpu) > 0 : cuda::has_context(gpu))
      allowed |= std::uint64_t{1} << gpu;
  }
  return allowed;
}

std::shared_ptr<const route::Crossing> Router::choose(const Question& question, std::uint64_t nbytes,
                                                      const peers::SharedPeer& owner) {
  const std::uint64_t allowed = relays();
  const Key key{question, route::size_class(nbytes, routing_), allowed};
  probe::forget_ended_stalls();
  std::unique_lock lock(mutex_);
  const std::uint64_t news = probe::news();
  if (std::exchange(news_, news) != news) chosen_.clear();
  if (const auto known = chosen_.find(key); known != chosen_.end()) return known->second;
  lock.unlock();

  LiveMap map(*this, question, allowed, owner);
  const route::Wish wish{.src = question.src(),
                         .dst = question.dst(),
                         .nbytes = nbytes,
                         .prefers_pull = question.favourite == question.dst(),
                         .wants_either = question.wants_either,
                         .is_measuring = purpose_ == Purpose::measuring};
  auto crossing = std::make_shared<const route::Crossing>(route::choose_crossing(map, wish, routing_));
  lock.lock();
  if (map.is_settled() && news_ == news) chosen_[key] = crossing;
  return crossing;
}

}  // namespace peerlane::transfer
