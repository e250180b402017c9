#pragma once

#include "streams/passage.hpp"
#include "transfer/direct.hpp"

namespace peerlane::transfer {

/// Makes transfers part of a caller's stream, or of the graph that it is being captured into.
class StreamOrder {
 public:
  /// Starts one transfer, of which the status is given, and holds the passage for as long as the stream must
  /// wait. If it throws, the transfer fails.
  using Begin = std::function<void(const SharedStatus&, streams::SharedPassage)>;

  StreamOrder(Engine& engine, os::Duration patience) : engine_(engine), patience_(patience) {}

  os::Duration patience() const { return patience_; }

  /// Directly if it can be, and otherwise through a gate.
  SharedStatus start(const Prepared& prepared, sync::Prerequisites after, Errand errand,
                     const cuda::CallerStream& stream);

  /// Only for what `is_direct`, and a stream that is not being captured.
  void start_directly(const Prepared& prepared, Errand errand, const cuda::CallerStream& stream,
                      const Handover& handover);

  /// Stops a stream that is not being captured. `status` is told if the stream has to be released early.
  streams::SharedPassage stop(const cuda::CallerStream& stream, streams::Steps steps,
                              const SharedStatus& status);

  /// Starts a transfer once the stream has reached its gate. `after` must need no driver call; see
  /// `Prerequisites::hand_to`. Without a passage, this is `Engine::start`.
  void start_at(streams::SharedPassage passage, const Prepared& prepared, sync::Prerequisites after,
                Errand errand);

  /// Calls `begin` when the stream gets here: once, or at each replay. The result stands for all of that, and
  /// holds what `held` names meanwhile. Outside a graph it also waits for `is_due`, and then needs no stream;
  /// with one, `is_due` must not call the driver.
  SharedStatus defer(
      const std::optional<cuda::CallerStream>& stream, streams::Steps steps, const Prepared& held,
      Begin begin, std::function<bool()> is_due = [] { return true; });

  /// After the engine has drained.
  void retire();

 private:
  /// A gate in a graph. The rest is the graph's to keep, and is dropped where the driver may be called.
  struct Captured {
    std::shared_ptr<streams::Gate> gate;
    std::weak_ptr<QueuedLegs> legs;
    std::weak_ptr<const Begin> begin;
  };

  streams::SharedPassage pass(std::shared_ptr<streams::Gate> gate, streams::Gate::Pass number,
                              const void* stream, const SharedStatus& status) const;
  void launch(const SharedRun& run, const streams::SharedPassage& passage);
  void order_whole(const streams::Order& order, const sync::SharedWork& work,
                   const streams::SharedPassage& passage);
  SharedStatus defer_to_replays(const cuda::CallerStream& stream, streams::Steps steps, const Prepared& held,
                                std::shared_ptr<const Begin> begin);
  void await_replay(const Captured& captured, sync::Watcher::Pace pace);
  void begin_part(SharedRun whole, SharedStatus part, streams::SharedPassage passage,
                  std::shared_ptr<const Begin> begin);
  std::shared_ptr<QueuedLegs> hold_for_graph(const Prepared& prepared, const cuda::CallerStream& stream);

  Engine& engine_;
  os::Duration patience_;
  /// Its thread never calls the driver, where a waiting stream could block it.
  sync::Watcher gatekeeper_{"peerlane-gate"};
  os::ThreadPool threads_{"peerlane-step", os::ThreadPool::unbounded};
};

}  // namespace peerlane::transfer
