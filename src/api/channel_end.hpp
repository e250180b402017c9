#pragma once

#include "api/channel_talk.hpp"
#include "channels/direct.hpp"

namespace peerlane::detail {

/// One end of a channel. A thread of its own connects it, carries out its kernels' requests unless it is
/// direct, and closes it when either side asks or the peer is lost.
class ChannelEnd {
 public:
  /// `memory` is one run of `uint8`, on a GPU.
  static std::shared_ptr<ChannelEnd> start(const Peer& peer, const View& memory,
                                           const ChannelOptions& options);

  ChannelEnd(const Peer& peer, const View& memory, const ChannelOptions& options);

  struct Connection {
    DeviceChannel handle;
    Route route;
  };

  /// Blocks, or throws `Timeout`.
  const Connection& connection(TimeLimit timeout) const;

  std::optional<os::Failure> failure() const;

  void close(TimeLimit timeout) const;

  void check_not_inherited() const { core_->check_not_inherited(); }

 private:
  /// What this end holds of the other, until it closes.
  struct Far {
    View memory;
    std::optional<Signal> signal{};
    std::optional<channels::HeldMemory> held_memory{};
    std::optional<channels::HeldMemory> held_counters{};
  };

  void offer();
  void run();
  void connect();
  void reach(const channels::Hello& hello);
  Opened open(const std::string& token) const;
  transfer::Prepared plan_put(const View& far) const;
  template <class Arrived>
  auto await(Arrived&& arrived);

  std::optional<os::Failure> own_cause_to_close() const;
  std::optional<os::Failure> cause_to_close() const;
  void serve();
  bool serve_one();
  void carry_out(const channels::Request& request);
  void wind_up();
  void revoke_own();

  SharedCore core_;
  Peer peer_;
  ChannelOptions options_;
  View memory_;
  int gpu_;
  View counters_;
  Signal signal_;
  channels::Mailbox mailbox_;
  std::shared_ptr<channels::Lifeline> lifeline_ = std::make_shared<channels::Lifeline>();

  // The thread's alone, once it runs.
  ChannelTalk talk_{peer_, lifeline_};
  sync::Turnstile::Pass memory_in_use_;
  std::vector<std::string> tokens_;
  std::optional<Far> far_;
  std::uint64_t posted_ = 0;

  Connection connection_;  ///< Others read it once `connected_` is settled.
  sync::Outcome connected_;
  /// Why it was closed, and the same if that was no orderly end.
  sync::Outcome closed_;
  sync::Outcome broken_;
};

}  // namespace peerlane::detail
