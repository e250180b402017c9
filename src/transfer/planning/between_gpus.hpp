#pragma once

#include "memory/peer_access.hpp"
#include "transfer/planning/pairs.hpp"
#include "transfer/planning/router.hpp"

namespace peerlane::transfer {

/// Routes those pairs of one transfer whose sides are on two GPUs, and lets the GPUs that will move the
/// bytes reach the memory. Memory that they cannot be given is staged.
class BetweenGpus {
 public:
  struct Answer {
    std::shared_ptr<const route::Crossing> crossing;
    /// Of a peer's memory, for the GPU that will touch it.
    shares::FarRegion::Attempt mapped{};
  };

  BetweenGpus(Router& router, std::span<const Pair> pairs);

  /// `lane` is `local` or `cuda_ipc`.
  Answer route(const shares::View& near, const shares::View& far, bool is_get, Lane lane);

  /// The peer access that the answers so far depend on.
  std::vector<std::weak_ptr<const void>> peer_access() const { return {holds_.begin(), holds_.end()}; }

 private:
  using Question = Router::Question;
  using SharedCrossing = std::shared_ptr<const route::Crossing>;

  SharedCrossing choose(const Question& question, const shares::View& far);
  SharedCrossing staged_because(Question question, std::string cause, const shares::View& far);
  void hold_peer_access(const route::Crossing& crossing, const Question& question);

  Router& router_;
  std::uint64_t bytes_ = 0;
  std::map<Question, SharedCrossing> chosen_;
  std::vector<memory::PeerAccessHold> holds_;
};

}  // namespace peerlane::transfer
