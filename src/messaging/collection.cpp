// A receive by shuttle.

#include "cuda/gpu.hpp"
#include "messaging/shuttling.hpp"
#include "route/thresholds.hpp"

namespace peerlane::messaging {
namespace {

using copier::Shuttle;

/// Whether a shuttle on that GPU may read the parcel from there.
bool lies_within_reach(const wire::Parcel& parcel, const MappedOutbox& outbox, int gpu) {
  constexpr std::uint64_t most_across_link =
      route::thresholds::peer_link_blocks * copier::kernel::shuttle_block_bytes;
  const std::uint64_t room = parcel.stamp ? wire::Parcel::with_stamp(parcel.bytes) : parcel.bytes;
  return outbox.gpu == gpu && *parcel.offset <= outbox.bytes && room <= outbox.bytes - *parcel.offset &&
         Shuttle::suits(outbox.address + *parcel.offset, parcel.bytes) &&
         (!outbox.leg().far.is_peer_memory || parcel.bytes <= most_across_link);
}

/// Holds the sender's outbox until the stream is past its kernel.
class Collection final : public Receive, public sync::Watcher::Entry {
 public:
  template <class... Arguments>
  Collection(const Receiver::Claim& claim, std::shared_ptr<const HeldOutbox> outbox, Shuttle shuttle,
             Arguments&&... of_receive)
      : Receive(std::forward<Arguments>(of_receive)...),
        ring_(claim.ring),
        parcel_(claim.parcel),
        outbox_(std::move(outbox)),
        shuttle_(std::move(shuttle)) {
    serial = claim.serial;
  }

  /// If it is false, the receive has failed.
  bool queue_on(const cuda::CallerStream& stream, layout::Address dst, os::Duration patience) {
    constexpr const char* doing = "queueing a transfer on the stream";
    const layout::Address slot = outbox_->address + *parcel_.offset;
    copier::kernel::ShuttleJob job = job_for(parcel_, baton_, slot);
    job.dst = dst;
    job.src = slot;
    job.ended = reinterpret_cast<cuda::Address>(&baton_.taken);
    try {
      const cuda::InContext in_context(stream.gpu);
      if (!is_there()) {
        watched_.emplace(streams::Wait{stream.gpu, stream.handle, patience, [this] { return !is_there(); },
                                       [this](const os::Failure& cause) -> os::Task {
                                         give_up(cause);
                                         return [] {};
                                       }});
        cuda::check((parcel_.stamp ? baton_.begun : baton_.ready).await_on(stream.handle, number()), doing);
      }
      cuda::check(shuttle_.queue(stream.handle, Shuttle::Bound::in, job), doing);
      return true;
    } catch (const std::exception&) {
      give_up(os::Failure::current());
      fail(os::Failure::current());
      proceed();
      return false;
    }
  }

  bool is_due() override {
    if (baton_.taken >= number()) return true;
    if (const auto cause = is_there() ? std::nullopt : cause_to_give_up()) give_up(*cause);
    return fault_.has_faulted();
  }

  void proceed() override {
    watched_.reset();
    if (fault_.failure()) fail(*fault_.failure());
    if (!parcel_.stamp || is_disputed_ || status()->has_failed()) answer_to = outbox_->leg().peer;
  }

 private:
  std::uint64_t number() const { return parcel_.flag->value; }
  bool is_there() const { return baton_.ready.reached(number()); }

  std::optional<os::Failure> cause_to_give_up() const {
    if (auto cause = cause_to_stop()) return cause;
    const peers::Peer& sender = *outbox_->leg().peer;
    return sender.is_lost() ? std::optional(sender.loss()) : std::nullopt;
  }

  /// Fails the receive and releases its stream, unless the bytes are there after all. Then they stay there:
  /// the sender uses the slot again only once it has been answered.
  void give_up(const os::Failure& cause) {
    if (is_there()) return;
    // Before the last look, so that a sender who sees `taken` after a failure sees this too.
    is_disputed_ = true;
    for (std::uint64_t seen = 0; seen < number() && !baton_.disputed.compare_exchange_weak(seen, number());) {
    }
    if (is_there()) return;
    fail(cause);
    baton_.ready.set(number());
    baton_.begun.set(number());
  }

  std::shared_ptr<EnvelopeRing> ring_;
  const wire::Parcel parcel_;
  std::shared_ptr<const HeldOutbox> outbox_;
  Shuttle shuttle_;
  Baton& baton_ = ring_->baton(*parcel_.flag);
  copier::FaultCheck fault_{outbox_->gpu};
  std::atomic<bool> is_disputed_ = false;
  std::optional<streams::Watched> watched_;
};

}  // namespace

transfer::SharedStatus receive_by_shuttle(const Services& services, Receiver& receiver, Posting& posting,
                                          const cuda::CallerStream& stream) {
  const std::optional<layout::Address> dst = shuttle_run(posting, stream.gpu);
  std::optional<Shuttle> shuttle = dst ? Shuttle::prepare(stream.gpu) : std::nullopt;
  if (!shuttle) return nullptr;
  transfer::Traffic& traffic = services.engine.traffic();
  Passes passes = Passes::take(traffic, *posting.view);
  traffic.watcher.stand_by();

  std::shared_ptr<const HeldOutbox> outbox;
  const auto accept = [&](const wire::Parcel& parcel, const peers::Peer& sender) -> transfer::SharedStatus {
    if (!parcel.flag || parcel.flag->index >= EnvelopeRing::flags || !parcel.offset || parcel.sms.is_set())
      return nullptr;
    if (parcel.bytes > posting.bytes() || !Shuttle::suits(*dst, parcel.bytes)) return nullptr;
    outbox = receiver.courier().hold_outbox(sender, parcel.share);
    if (!outbox || !lies_within_reach(parcel, *outbox, stream.gpu)) return nullptr;
    return std::make_shared<transfer::Status>(
        transfer::Status::Summary{outbox->itinerary, parcel.bytes, outbox->itinerary->lane()},
        transfer::Awaited{transfer::Awaited::Kind::stream});
  };
  std::optional<Receiver::Claim> claim = receiver.claim(posting.tag, std::cref(accept));
  if (!claim) return nullptr;

  auto collection =
      std::make_shared<Collection>(*claim, std::move(outbox), std::move(*shuttle), std::move(passes),
                                   std::move(posting), claim->status, traffic);
  collection->trace_as("recv");
  if (collection->queue_on(stream, *dst, services.streams.patience()))
    traffic.watcher.watch(std::move(collection));
  return std::move(claim->status);
}

}  // namespace peerlane::messaging
