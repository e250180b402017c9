#pragma once

#include <map>
#include <mutex>
#include <set>

#include "cuda/gpu.hpp"
#include "peers/peer.hpp"
#include "probe/pattern_buffer.hpp"
#include "route/crossing.hpp"

namespace peerlane::transfer {

/// Chooses how bytes cross between two GPUs of this machine as it really is. It enables peer access, and
/// tries it, as far as a choice needs. Choices are kept until something happens that may change them.
class Router {
 public:
  /// The number of a far GPU that this process does not see.
  static constexpr int unseen = cuda::max_gpus;

  struct Question {
    int near = 0;
    int far = 0;
    cuda::Uuid far_uuid{};  ///< Only of a peer's GPU.
    bool far_is_in_use = true;
    bool is_get = true;
    /// The GPU that should move the bytes, where the options leave that open.
    int favourite = 0;
    bool wants_either = false;
    /// Rules out peer access, as a fallback, for this cause.
    std::string veto{};
    /// A GPU, and the one whose side of the copy is in a pool that is not open to it.
    std::set<std::pair<int, int>> closed_pools{};

    int src() const { return is_get ? far : near; }
    int dst() const { return is_get ? near : far; }
    friend auto operator<=>(const Question&, const Question&) = default;
  };

  /// Measuring takes the direct route even if it was once found slow, or that could never be put right.
  enum class Purpose { copying, measuring };

  /// The trials that take a link or a NIC. They block.
  class Trials {
   public:
    /// A buffer on a GPU of the owner's, mapped for `gpu`.
    virtual std::unique_ptr<probe::TrialTarget> borrow_target(const peers::SharedPeer& owner,
                                                              const cuda::Uuid& owners_gpu, int gpu,
                                                              os::Duration patience) = 0;
    /// Empty if it has been seen to work.
    virtual std::string against_detour(int src, int dst, const route::Detour& detour) = 0;

   protected:
    ~Trials() = default;
  };

  Router(Routing resolved, Trials& trials, Purpose purpose = Purpose::copying)
      : routing_(std::move(resolved)), trials_(trials), purpose_(purpose) {}

  const Routing& routing() const { return routing_; }

  /// `owner` helps with a trial if the far GPU is not in use here. The first call may block for seconds.
  std::shared_ptr<const route::Crossing> choose(const Question& question, std::uint64_t nbytes,
                                                const peers::SharedPeer& owner);

 private:
  class LiveMap;

  /// With the size's class and the GPUs that may relay.
  using Key = std::tuple<Question, int, std::uint64_t>;

  std::uint64_t relays() const;

  const Routing routing_;
  Trials& trials_;
  Purpose purpose_;
  std::mutex mutex_;
  std::uint64_t news_ = 0;
  std::map<Key, std::shared_ptr<const route::Crossing>> chosen_;
};

}  // namespace peerlane::transfer
