#pragma once

#include "copier/copier.hpp"
#include "transfer/planning/router.hpp"
#include "transfer/run.hpp"
#include "transfer/serving/client.hpp"
#include "transfer/serving/nic_detours.hpp"

namespace peerlane::transfer {

/// Starts transfers, once what they wait for is over, and sends each leg its way.
class Engine final : public Router::Trials {
 public:
  /// Without a client it makes near copies only.
  Engine(const Options& resolved, sync::Watcher& watcher, Client* client)
      : client_(client),
        nic_detours_(resolved),
        router_(resolved.routing, *this),
        traffic_{watcher, *resolved.strict},
        threads_("peerlane-copy", *resolved.threads) {}

  /// `transfer::prepare`, and what a fallback calls for: a log line, or under `strict` an error.
  Prepared prepare(std::span<const Pair> pairs);

  SharedStatus start(const Prepared& prepared, sync::Prerequisites after, Errand errand = {});

  /// The two halves of `start`, for those who decide on the moment themselves.
  SharedRun admit(const Prepared& prepared, Errand errand);
  /// The work must keep the leg alive.
  void start_leg(const Leg& leg, layout::Range range, const sync::SharedWork& work);

  /// False if the transfer is still running at the deadline.
  bool wait(const Status& status, os::Deadline deadline);

  Traffic& traffic() { return traffic_; }

  /// Cancels every transfer and refuses new ones.
  void shut() { traffic_.in_flight.shut(); }

  /// After `shut`: waits until all have ended, and then ends the threads.
  bool drain(os::Deadline deadline);

  std::unique_ptr<probe::TrialTarget> borrow_target(const peers::SharedPeer& owner,
                                                    const cuda::Uuid& owners_gpu, int gpu,
                                                    os::Duration patience) override;
  std::string against_detour(int src, int dst, const route::Detour& detour) override;

 private:
  void launch(const SharedRun& run);
  void start_by_nics(const Leg& leg, layout::Range range, const sync::SharedWork& work);

  Client* client_;
  NicDetours nic_detours_;
  Router router_;
  Traffic traffic_;
  os::ThreadPool threads_;
  copier::Copier copier_{threads_, traffic_.watcher};
};

}  // namespace peerlane::transfer
