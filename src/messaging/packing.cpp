#include "messaging/packing.hpp"
#include "transfer/planning/prepare.hpp"

namespace peerlane::messaging {
namespace {

using Kind = wire::Envelope::Kind;

class Packer {
 public:
  Packer(const Services& services, const std::shared_ptr<Sender>& sender, const SharedSend& send,
         sync::Prerequisites after, const cuda::CallerStream* stream)
      : services_(services), sender_(sender), send_(send), after_(std::move(after)), stream_(stream) {}

  void pack(const std::optional<Outbox::Slot>& slot) {
    if (slot) return into_outbox(*slot);
    if (stream_ != nullptr) send_->passage = services_.streams.stop(*stream_, {}, send_->status());
    posting_.bytes() <= wire::Envelope::max_body_bytes ? into_envelope() : into_share();
  }

 private:
  void into_outbox(const Outbox::Slot& slot) {
    send_->source = slot.chunk;
    wire::Parcel parcel{slot.share, posting_.bytes(), posting_.sms, slot.offset};
    if (auto flag = stream_ != nullptr && after_.are_met() ? sender_->lend_flag(stream_->gpu) : std::nullopt)
      send_->flag.emplace(std::move(*flag));
    const transfer::Prepared copy = prepare_copy_to(slot.chunk->bytes(slot.offset, posting_.bytes()));
    if (stream_ == nullptr) return start(copy, std::move(send_->passage), announcing(parcel));
    if (!send_->flag || !transfer::is_direct(*copy.itinerary, stream_->gpu))
      return void(services_.streams.start(copy, std::move(after_), announcing(parcel), *stream_));

    // The envelope goes ahead, so that the receiver's stream can wait for this one with no host in between.
    parcel.flag = send_->flag->name();
    services_.streams.start_directly(copy, announcing(parcel), *stream_,
                                     {.raised = send_->flag->ring().flag(*parcel.flag)});
    sender_->fill(*send_, {Kind::parcel, wire::encode(parcel)});
  }

  void into_envelope() {
    const auto letter = std::make_shared<std::string>(posting_.bytes(), '\0');
    start(prepare_copy_to(view_of(letter)), std::move(send_->passage), filling([letter] {
            return Sender::Contents{Kind::letter, std::move(*letter)};
          }));
  }

  void into_share() {
    const shares::View& view = *posting_.view;
    shares::Shelf& shelf = services_.shelf;
    const std::uint64_t share = shelf.add(
        {.entries = {{"", view.region(), view.selection()}}, .granted_to = posting_.peer->terms().session},
        {}, os::never);
    // A send that breaks off may have a thread in mid-chunk, which must leave before the memory can be freed.
    send_->source = {nullptr, [&shelf, share](const void*) {
                       shelf.revoke_soon(share, os::Clock::now() + std::chrono::seconds(1));
                     }};
    if (send_->passage) send_->passage->watched().note_send(posting_.has_receive_behind);
    start(transfer::Prepared::without_bytes(), send_->passage,
          announcing({share, posting_.bytes(), posting_.sms}));
  }

  transfer::Prepared prepare_copy_to(const shares::View& dst) const {
    const transfer::Pair pair{.dst = &dst, .src = posting_.view.get(), .as_bytes = true};
    return transfer::prepare({&pair, 1}).within(posting_.sms);
  }

  void start(const transfer::Prepared& prepared, streams::SharedPassage passage, transfer::Errand errand) {
    services_.streams.start_at(std::move(passage), prepared, std::move(after_), std::move(errand));
  }

  transfer::Errand announcing(const wire::Parcel& parcel) const {
    return filling([parcel] { return Sender::Contents{Kind::parcel, wire::encode(parcel)}; });
  }

  template <class Contents>
  transfer::Errand filling(const Contents& contents) const {
    return send_->part([sender = sender_, send = send_, contents](const transfer::Status&) {
      send->status()->has_failed() ? sender->sweep() : sender->fill(*send, contents());
    });
  }

  const Services& services_;
  const std::shared_ptr<Sender>& sender_;
  const SharedSend& send_;
  const Posting& posting_ = send_->posting();
  sync::Prerequisites after_;
  const cuda::CallerStream* stream_;
};

}  // namespace

bool suits_outbox(const Posting& posting, int gpu) {
  return posting.view->device() == Device::cuda(gpu) && posting.bytes() > 0 &&
         posting.bytes() <= Outbox::most_bytes;
}

std::optional<Outbox::Slot> await_room(Sender& sender, Send& send) {
  if (!send.passage || !suits_outbox(send.posting(), send.passage->gate().gpu())) return std::nullopt;
  send.passage->watched().note_under_way();
  std::optional<Outbox::Slot> slot;
  os::poll_until(os::Clock::now() + std::chrono::seconds(1), [&] {
    if (send.fail_if_stopped() || sender.peer()->is_lost()) return true;
    const bool none_will_leave = sender.outbox().is_empty();
    slot = sender.outbox().reserve(send.posting().bytes(), send.passage->gate().gpu());
    return slot || none_will_leave;
  });
  return slot;
}

void pack(const Services& services, const std::shared_ptr<Sender>& sender, const SharedSend& send,
          sync::Prerequisites after, const cuda::CallerStream* stream,
          const std::optional<Outbox::Slot>& slot) {
  send->status()->describe(letter_summary(*sender->peer(), send->posting().bytes()));
  send->trace_as("send");
  send->note_wait(transfer::Awaited::Kind::credit);
  sender->enlist(send);
  try {
    if (!send->status()->has_failed()) Packer(services, sender, send, std::move(after), stream).pack(slot);
  } catch (const std::exception&) {
    send->fail(os::Failure::current());
    sender->sweep();
  }
}

}  // namespace peerlane::messaging
