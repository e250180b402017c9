#include "messaging/post_office.hpp"

#include <fmt/core.h>

#include "messaging/packing.hpp"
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

SharedStatus PostOffice::send(Posting posting, sync::Prerequisites after,
                              const std::optional<cuda::CallerStream>& stream) {
  const std::shared_ptr<Sender> sender = sender_for(posting.peer);
  posting.peer = sender->peer();
  transfer::Traffic& traffic = services_.engine.traffic();
  if (!stream && after.are_settled() && !after.failure()) {
    if (SharedStatus done = send_at_once(services_, *sender, posting)) return done;
  }
  if (stream) after.hand_to(*stream);

  SharedStatus status;
  if (const Queue queue{posting.peer->terms().context, Direction::out, posting.tag};
      stream && must_wait_for_stream(queue, *stream)) {
    const auto steps = posting.use_sms
                           ? transfer::steps_for(*posting.view, streams::Steps::Kind::pack, stream->gpu, true)
                           : streams::Steps();
    status =
        when_reached(queue, posting, *stream, steps, std::move(after),
                     [this, sender, posting, &traffic](
                         const SharedStatus& part, streams::SharedPassage passage, sync::Prerequisites rest) {
                       const auto send = std::make_shared<Send>(posting, part, traffic);
                       send->passage = std::move(passage);
                       pack(services_, sender, send, std::move(rest), nullptr);
                     });
  } else {
    status = std::make_shared<transfer::Status>();
    pack(services_, sender, std::make_shared<Send>(std::move(posting), status, traffic), std::move(after),
         stream ? &*stream : nullptr);
  }
  if (!status->inspect_replays) sender->peer()->transfers.add(status);
  return status;
}

PostOffice::Receipt PostOffice::receive(Posting posting, sync::Prerequisites after,
                                        const std::optional<cuda::CallerStream>& stream) {
  posting.peer = live(posting.peer);
  std::shared_ptr<Receiver> receiver = receiver_for(posting.peer);
  const auto make_receive = [this](Posting asked, const SharedStatus& status, sync::Prerequisites awaited) {
    status->describe(letter_summary(asked.peer->terms(), 0));
    auto receive = std::make_shared<Receive>(std::move(asked), status, services_.engine.traffic());
    await_order(receive, std::move(awaited));
    return receive;
  };
  if (stream) {
    after.hand_to(*stream);
    streams::Watched::note_receive_from(posting.peer.get(), stream->handle);
  }

  if (const Queue queue{posting.peer->terms().context, Direction::in, posting.tag};
      stream && must_wait_for_stream(queue, *stream)) {
    return {
        when_reached(queue, posting, *stream, Courier::steps_for(posting, stream->gpu), std::move(after),
                     [receiver, posting, make_receive](
                         const SharedStatus& part, streams::SharedPassage passage, sync::Prerequisites rest) {
                       SharedReceive receive = make_receive(posting, part, std::move(rest));
                       receive->is_ready = false;
                       receive->passage = std::move(passage);
                       receiver->post(std::move(receive));
                     }),
        receiver};
  }
  auto status = std::make_shared<transfer::Status>();
  SharedReceive receive = make_receive(std::move(posting), status, std::move(after));
  if (stream) {
    receive->is_ready = false;
    if (receiver->receive_if_there(receive, *stream)) return {status, receiver};
    try {
      receive->passage =
          services_.streams.stop(*stream, Courier::steps_for(receive->posting(), stream->gpu), status);
    } catch (const std::exception&) {
      receive->fail(os::Failure::current());
    }
  }
  receiver->post(std::move(receive));
  return {std::move(status), std::move(receiver)};
}

void PostOffice::await_order(const SharedReceive& receive, sync::Prerequisites after) const {
  receive->is_ready = after.are_settled() && !after.failure();
  if (receive->is_ready) return;
  // It must fail along with what it follows, even if no message ever comes.
  transfer::Errand errand = receive->part([whole = receive->status()](const transfer::Status& cleared) {
    if (const auto failure = cleared.failure_so_far()) whole->stop(*failure);
  });
  receive->after.add_outcome(
      services_.engine.start(transfer::Prepared::without_bytes(), std::move(after), std::move(errand)));
}

bool PostOffice::must_wait_for_stream(const Queue& queue, const cuda::CallerStream& stream) {
  // A replay takes its place in the queue only when it runs, and a later call must not overtake it.
  const std::lock_guard lock(mutex_);
  return stream.capture != nullptr || in_stream_order_.contains(queue);
}

SharedStatus PostOffice::when_reached(const Queue& queue, const Posting& posting,
                                      const cuda::CallerStream& stream, streams::Steps steps,
                                      sync::Prerequisites after, Begin begin) {
  std::unique_lock lock(mutex_);
  const auto entry = in_stream_order_.insert(queue);
  lock.unlock();
  const std::shared_ptr<void> listed(nullptr, [this, entry](void*) {
    const std::lock_guard unlisting(mutex_);
    in_stream_order_.erase(entry);
  });
  transfer::Prepared held = transfer::Prepared::without_bytes(posting.peer);
  held.regions.push_back(posting.view->region());
  return services_.streams.when_reached(
      stream, std::move(steps), held,
      [listed, begin = std::move(begin), rest = std::make_shared<sync::Prerequisites>(std::move(after))](
          const SharedStatus& part, streams::SharedPassage passage) {
        begin(part, std::move(passage), std::exchange(*rest, {}));
      });
}

void PostOffice::flush(const SharedPeer& peer, os::Deadline deadline) {
  std::vector<SharedPeer> connections = roster_.find_all(peer->terms().context);
  if (connections.empty()) connections.push_back(peer);
  const auto give_up = [&] {
    throw Timeout(
        fmt::format("something that was started towards peer {} has not arrived yet", peer->name()));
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
  if (const std::shared_ptr<Sender> sender = find_sender(*peer)) sender->raise_late_failure();
}

SharedPeer PostOffice::live(const SharedPeer& peer) const {
  const SharedPeer other = peer->is_lost() ? roster_.find(peer->terms().context) : nullptr;
  return other ? other : peer;
}

std::shared_ptr<Sender> PostOffice::sender_for(const SharedPeer& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = senders_.find(peer->terms().context);
  if (found != senders_.end()) return found->second;
  auto sender = std::make_shared<Sender>(live(peer), services_.shelf);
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
