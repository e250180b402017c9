#include "messaging/post_office.hpp"

#include <fmt/core.h>

#include "messaging/packing.hpp"
#include "messaging/shuttling.hpp"
#include "peerlane/error.hpp"
#include "transfer/stepping.hpp"

namespace peerlane::messaging {

using peers::SharedPeer;
using transfer::SharedStatus;

template <class Message>
void PostOffice::route_to_sender() {
  roster_.on<Message>([this](const SharedPeer& peer, const Message& message) {
    const std::shared_ptr<Sender> sender = find_sender(*peer);
    if (!sender || sender->peer() != peer) return;
    if (Sender::Ended ended = sender->on(message); !ended.empty())
      services_.threads.submit([dropped = std::move(ended)] {});
  });
}

template <class Message>
void PostOffice::route_to_receiver() {
  roster_.on<Message>(
      [this](const SharedPeer& peer, const Message& message) { receiver_for(peer)->on(peer, message); });
}

PostOffice::PostOffice(peers::Roster& roster, const Services& services)
    : roster_(roster), services_(services) {
  route_to_sender<wire::Credit>();
  route_to_sender<wire::Wanted>();
  route_to_sender<wire::Taken>();
  route_to_receiver<wire::EnvelopeRing>();
  route_to_receiver<wire::Envelope>();
  route_to_receiver<wire::Bell>();
  route_to_receiver<wire::Stalled>();
  route_to_receiver<wire::Withdrawn>();
  roster.on_loss([this](const SharedPeer& peer) { on_loss(peer); });
}

std::optional<Lane> PostOffice::send_at_once(Shortcut& shortcut, const SharedPeer& peer,
                                             const shares::View& view, std::span<char> letter,
                                             std::int64_t tag) {
  Sender& sender = *shortcut.sender.get([&] { return sender_for(peer); });
  if (latecomers_.any_for({peer->terms().context, Direction::out, tag})) return std::nullopt;
  const sync::Turnstile::Pass use = view.region()->use();
  return sender.send_at_once(tag, {letter.data(), letter.size()});
}

const std::shared_ptr<Receiver>* PostOffice::receiver_at_once(Shortcut& shortcut, const SharedPeer& peer,
                                                              std::int64_t tag) {
  if (peer->is_lost() || latecomers_.any_for({peer->terms().context, Direction::in, tag})) return nullptr;
  return &shortcut.receiver.get([&] { return receiver_for(peer); });
}

SharedStatus PostOffice::send_by_shuttle(Shortcut& shortcut, Posting& posting,
                                         const cuda::CallerStream& stream) {
  Sender& sender = *shortcut.sender.get([&] { return sender_for(posting.peer); });
  if (latecomers_.any_for({posting.peer->terms().context, Direction::out, posting.tag})) return nullptr;
  return messaging::send_by_shuttle(services_, sender, posting, stream);
}

SharedStatus PostOffice::receive_by_shuttle(Shortcut& shortcut, Posting& posting,
                                            const cuda::CallerStream& stream) {
  const std::shared_ptr<Receiver>* receiver = receiver_at_once(shortcut, posting.peer, posting.tag);
  if (receiver == nullptr) return nullptr;
  if (const auto* known = shortcut.sender.if_made()) {
    (*known)->note_receive_on(stream.handle);
  } else if (const std::shared_ptr<Sender> sender = find_sender(*posting.peer)) {
    sender->note_receive_on(stream.handle);
  }
  return messaging::receive_by_shuttle(services_, **receiver, posting, stream);
}

SharedStatus PostOffice::send(Posting posting, sync::Prerequisites after, const Stream& stream) {
  const std::shared_ptr<Sender> sender = sender_for(posting.peer);
  posting.peer = sender->peer();
  bool is_late = comes_late(Direction::out, posting, stream);
  std::optional<Outbox::Slot> slot;
  if (stream) {
    after.hand_to(*stream);
    posting.has_receive_behind = sender->note_send_on(stream->handle);
  }
  if (!is_late && stream && suits_outbox(posting, stream->gpu)) {
    // The host may be far ahead. By the time that the stream is here, there should be room again.
    slot = sender->outbox().reserve(posting.bytes(), stream->gpu);
    is_late = !slot;
  }

  transfer::Traffic& traffic = services_.engine.traffic();
  SharedStatus status;
  if (is_late) {
    const bool packs = stream && posting.sms.allows_kernel() && suits_outbox(posting, stream->gpu);
    status = defer(
        Direction::out, posting, stream,
        packs ? transfer::steps_for(*posting.view, posting.sms, streams::Steps::Kind::pack, stream->gpu, true)
              : streams::Steps(),
        std::move(after),
        [this, sender, posting, &traffic](const SharedStatus& part, streams::SharedPassage passage,
                                          sync::Prerequisites rest) {
          const auto send = std::make_shared<Send>(posting, part, traffic);
          send->passage = std::move(passage);
          pack(services_, sender, send, std::move(rest), nullptr, await_room(*sender, *send));
        });
  } else {
    status = std::make_shared<transfer::Status>();
    pack(services_, sender, std::make_shared<Send>(std::move(posting), status, traffic), std::move(after),
         stream ? &*stream : nullptr, slot);
  }
  if (!status->inspect_replays) sender->peer()->transfers.add(status);
  return status;
}

PostOffice::Receipt PostOffice::receive(Posting posting, sync::Prerequisites after, const Stream& stream) {
  posting.peer = live(posting.peer);
  std::shared_ptr<Receiver> receiver = receiver_for(posting.peer);
  const auto make_receive = [this, has_stream = stream.has_value()](Posting asked, const SharedStatus& status,
                                                                    sync::Prerequisites awaited) {
    status->describe(letter_summary(*asked.peer, 0));
    auto receive = std::make_shared<Receive>(std::move(asked), status, services_.engine.traffic());
    receive->trace_as("recv");
    await_order(receive, std::move(awaited));
    receive->is_ready = receive->is_ready && !has_stream;
    return receive;
  };
  const auto steps = [&](const Posting& asked) {
    return stream ? Courier::steps_for(asked, stream->gpu) : streams::Steps();
  };
  if (stream) {
    after.hand_to(*stream);
    if (const std::shared_ptr<Sender> sender = find_sender(*posting.peer))
      sender->note_receive_on(stream->handle);
  }

  if (comes_late(Direction::in, posting, stream)) {
    return {defer(Direction::in, posting, stream, steps(posting), std::move(after),
                  [receiver, posting, make_receive](const SharedStatus& part, streams::SharedPassage passage,
                                                    sync::Prerequisites rest) {
                    SharedReceive receive = make_receive(posting, part, std::move(rest));
                    receive->passage = std::move(passage);
                    receiver->post(std::move(receive));
                  }),
            receiver};
  }
  auto status = std::make_shared<transfer::Status>();
  SharedReceive receive = make_receive(std::move(posting), status, std::move(after));
  if (stream) {
    if (receiver->receive_if_there(receive, *stream)) return {status, receiver};
    try {
      receive->passage = services_.streams.stop(*stream, steps(receive->posting()), status);
    } catch (const std::exception&) {
      receive->fail(os::Failure::current());
    }
  }
  receiver->post(std::move(receive));
  return {std::move(status), std::move(receiver)};
}

void PostOffice::await_order(const SharedReceive& receive, sync::Prerequisites after) const {
  receive->is_ready = after.are_met();
  if (receive->is_ready) return;
  // It must fail along with what it follows, even if no message ever comes.
  transfer::Errand errand = receive->part([whole = receive->status()](const transfer::Status& cleared) {
    if (const auto failure = cleared.failure_so_far()) whole->stop(*failure);
  });
  receive->after.add_outcome(
      services_.engine.start(transfer::Prepared::without_bytes(), std::move(after), std::move(errand)));
}

bool PostOffice::comes_late(Direction direction, const Posting& posting, const Stream& stream) {
  return (stream && stream->capture != nullptr) ||
         latecomers_.any_for({posting.peer->terms().context, direction, posting.tag});
}

SharedStatus PostOffice::defer(Direction direction, const Posting& posting, const Stream& stream,
                               streams::Steps steps, sync::Prerequisites after, Begin begin) {
  const auto ticket = std::make_shared<Latecomers::Ticket>(
      latecomers_, Latecomers::Queue{posting.peer->terms().context, direction, posting.tag},
      stream && stream->capture != nullptr);
  const auto rest = std::make_shared<sync::Prerequisites>(std::move(after));
  transfer::Prepared held = transfer::Prepared::without_bytes(posting.peer);
  held.regions.push_back(posting.view->region());
  return services_.streams.defer(
      stream, std::move(steps), held,
      [ticket, rest, begin = std::move(begin)](const SharedStatus& part, streams::SharedPassage passage) {
        begin(part, std::move(passage), std::exchange(*rest, {}));
      },
      // Without a stream, what it is ordered after may be a replay.
      [next = ticket.get(), awaited = stream ? nullptr : rest.get()] {
        return (awaited == nullptr || awaited->are_settled()) && next->is_next();
      });
}

void PostOffice::flush(const SharedPeer& peer, os::Deadline deadline) {
  std::vector<SharedPeer> connections = roster_.find_all(peer->terms().context);
  if (std::ranges::find(connections, peer) == connections.end() && live(peer) == peer)
    connections.push_back(peer);
  const auto give_up = [&] {
    throw Timeout(fmt::format("something that was started towards {} has not arrived yet", peer->describe()));
  };
  for (const SharedPeer& connection : connections) {
    for (const auto& transfer : connection->transfers.living()) {
      if (!transfer->wait(deadline)) give_up();
    }
  }
  for (const SharedPeer& connection : connections) {
    const bool confirmed = connection->confirm(deadline);
    if (!confirmed || !connection->said_goodbye()) connection->throw_if_lost();
    if (!confirmed) give_up();
  }
  for (const SharedPeer& connection : connections) {
    if (const auto failure = connection->take_failure()) failure->raise();
  }
}

SharedPeer PostOffice::live(const SharedPeer& peer) const {
  const SharedPeer other = peer->is_lost() ? roster_.find(peer->terms().context) : nullptr;
  return other ? other : peer;
}

std::shared_ptr<Sender> PostOffice::sender_for(const SharedPeer& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = senders_.find(peer->terms().context);
  if (found != senders_.end()) return found->second;
  auto sender = std::make_shared<Sender>(live(peer), services_);
  if (!sender->peer()->is_lost()) senders_.emplace(peer->terms().context, sender);
  return sender;
}

std::shared_ptr<Sender> PostOffice::find_sender(const peers::Peer& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = senders_.find(peer.terms().context);
  return found != senders_.end() ? found->second : nullptr;
}

std::shared_ptr<Receiver> PostOffice::receiver_for(const SharedPeer& peer) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = mailboxes_.try_emplace(peer->terms().context);
  if (is_new) entry->second.receiver = std::make_shared<Receiver>(services_);
  if (is_new && peer->is_lost()) entry->second.lost.push_back(peer);
  return entry->second.receiver;
}

void PostOffice::on_loss(const SharedPeer& peer) {
  const wire::ContextId& context = peer->terms().context;
  std::shared_ptr<Sender> sender;
  std::shared_ptr<Receiver> receiver;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = senders_.find(context); found != senders_.end() && found->second->peer() == peer)
      sender = std::move(senders_.extract(found).mapped());
    if (const auto found = mailboxes_.find(context); found != mailboxes_.end()) {
      receiver = found->second.receiver;
      found->second.lost.push_back(peer);
    }
    std::erase_if(mailboxes_, [this](const auto& entry) {
      const auto& lost = entry.second.lost;
      return !lost.empty() &&
             std::ranges::all_of(lost, [](const auto& handle) { return handle.expired(); }) &&
             roster_.find_all(entry.first).empty();
    });
  }
  if (receiver) receiver->on_loss(peer, !roster_.is_listed_beside(*peer));
  if (receiver && !receiver->has_unreceived()) peer->has_written = false;
  if (sender) services_.threads.submit([sender, dropped = sender->on_loss()] { sender->outbox().clear(); });
}

}  // namespace peerlane::messaging
