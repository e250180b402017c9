#pragma once

#include <map>

#include "messaging/latecomers.hpp"
#include "messaging/receiver.hpp"
#include "messaging/sender.hpp"
#include "sync/once.hpp"

namespace peerlane::messaging {

/// A context's sends and receives. Two contexts may have several connections, so it keeps them by context.
class PostOffice {
 public:
  struct Receipt {
    transfer::SharedStatus status;
    /// For a caller who waits to poll.
    std::shared_ptr<Receiver> receiver;
  };

  /// For a peer's handle, to spare its small messages the look-ups.
  struct Shortcut {
    sync::Once<std::shared_ptr<Sender>> sender;
    sync::Once<std::shared_ptr<Receiver>> receiver;
  };

  PostOffice(peers::Roster& roster, const Services& services);

  /// The lane by which it has gone; or nothing, if it would have to wait. The letter is the view's bytes.
  std::optional<Lane> send_at_once(Shortcut& shortcut, const peers::SharedPeer& peer,
                                   const shares::View& view, std::span<char> letter, std::int64_t tag);
  /// Null if a receive must take the long way, so as not to overtake an earlier one.
  const std::shared_ptr<Receiver>* receiver_at_once(Shortcut& shortcut, const peers::SharedPeer& peer,
                                                    std::int64_t tag);

  /// These are for a stream that is not being captured, and are like those of shuttling.hpp.
  transfer::SharedStatus send_by_shuttle(Shortcut& shortcut, Posting& posting,
                                         const cuda::CallerStream& stream);
  transfer::SharedStatus receive_by_shuttle(Shortcut& shortcut, Posting& posting,
                                            const cuda::CallerStream& stream);

  transfer::SharedStatus send(Posting posting, sync::Prerequisites after,
                              const std::optional<cuda::CallerStream>& stream);
  Receipt receive(Posting posting, sync::Prerequisites after,
                  const std::optional<cuda::CallerStream>& stream);

  /// Throws `Timeout`, `PeerLost`, or the first failure since the last call.
  void flush(const peers::SharedPeer& peer, os::Deadline deadline);

  /// That connection, unless it is lost and its context has another.
  peers::SharedPeer live(const peers::SharedPeer& peer) const;

 private:
  using Direction = Latecomers::Direction;
  using Stream = std::optional<cuda::CallerStream>;
  using Begin =
      std::function<void(const transfer::SharedStatus&, streams::SharedPassage, sync::Prerequisites)>;

  struct Mailbox {
    std::shared_ptr<Receiver> receiver;
    /// Lost connections, by whose handles its last messages may still be asked for.
    std::vector<std::weak_ptr<peers::Peer>> lost{};
  };

  template <class Message>
  void route_to_sender();
  template <class Message>
  void route_to_receiver();
  void on_loss(const peers::SharedPeer& peer);

  std::shared_ptr<Sender> sender_for(const peers::SharedPeer& peer);
  std::shared_ptr<Sender> find_sender(const peers::Peer& peer);
  std::shared_ptr<Receiver> receiver_for(const peers::SharedPeer& peer);
  void await_order(const SharedReceive& receive, sync::Prerequisites after) const;

  bool comes_late(Direction direction, const Posting& posting, const Stream& stream);
  transfer::SharedStatus defer(Direction direction, const Posting& posting, const Stream& stream,
                               streams::Steps steps, sync::Prerequisites after, Begin begin);

  peers::Roster& roster_;
  Services services_;
  std::mutex mutex_;
  std::map<wire::ContextId, std::shared_ptr<Sender>> senders_;
  std::map<wire::ContextId, Mailbox> mailboxes_;
  Latecomers latecomers_;
};

}  // namespace peerlane::messaging
