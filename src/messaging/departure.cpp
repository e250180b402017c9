// A send by shuttle.

#include <random>

#include "cuda/gpu.hpp"
#include "messaging/shuttling.hpp"
#include "os/ordered_by_peer.hpp"

namespace peerlane::messaging {
namespace {

using copier::Shuttle;

/// An outbox is never cleared, so a stamp must differ from whatever lay there before.
std::uint64_t new_stamp() {
  thread_local std::mt19937_64 random(std::uint64_t{std::random_device()()} << 32 | std::random_device()());
  return random();
}

/// Lasts until its kernel has ended, and the receiver has answered or is lost.
class Departure final : public Send, public sync::Watcher::Entry {
 public:
  template <class... Arguments>
  Departure(Shuttle shuttle, int gpu, Arguments&&... of_send)
      : Send(std::forward<Arguments>(of_send)...), shuttle_(std::move(shuttle)), fault_(gpu) {}

  bool is_due() override {
    // First, since the answer may come just before the goodbye.
    const bool is_lost = posting().peer->is_lost();
    const bool is_packed = flag->baton().packed >= number() && flag->baton().ready.reached(number());
    was_taken_ = flag->baton().taken >= number() && flag->baton().disputed < number();
    if (is_packed && was_taken_) return true;
    if (!is_packed && fault_.has_faulted()) fail(*fault_.failure());
    if (is_lost || is_answered) return is_packed || fault_.failure();
    if ((status()->has_failed() || cause_to_stop()) && !std::exchange(is_withdrawn, true))
      posting().peer->send(wire::Withdrawn{serial, posting().tag});
    return false;
  }

  void proceed() override {
    const os::OrderedByPeer after_its_reads{};
    if (!is_answered && !was_taken_) fail(posting().peer->loss());
  }

 private:
  std::uint64_t number() const { return flag->name().value; }

  Shuttle shuttle_;
  copier::FaultCheck fault_;
  bool was_taken_ = false;
};

}  // namespace

transfer::SharedStatus send_by_shuttle(const Services& services, Sender& sender, Posting& posting,
                                       const cuda::CallerStream& stream) {
  const std::uint64_t bytes = posting.bytes();
  const std::optional<layout::Address> src = shuttle_run(posting, stream.gpu);
  if (!src || !Shuttle::suits(*src, bytes) || !sender.has_room_for(posting.tag)) return nullptr;
  std::optional<Sender::LentFlag> flag = sender.lend_flag(stream.gpu);
  std::optional<Shuttle> shuttle = flag ? Shuttle::prepare(stream.gpu) : std::nullopt;
  auto slot = shuttle ? sender.outbox().reserve(wire::Parcel::with_stamp(bytes), stream.gpu) : std::nullopt;
  // A peer that was given up may yet read the slots that this has freed.
  if (!slot || sender.peer()->is_lost()) return nullptr;

  transfer::Traffic& traffic = services.engine.traffic();
  Passes passes = Passes::take(traffic, *posting.view);
  traffic.watcher.stand_by();
  const wire::Parcel parcel{slot->share, bytes, posting.sms, slot->offset, flag->name(), new_stamp()};
  copier::kernel::ShuttleJob job = job_for(parcel, flag->baton(), slot->address);
  job.dst = slot->address;
  job.src = *src;
  job.ended = reinterpret_cast<cuda::Address>(&flag->baton().packed);
  // The long way meets the same error, and tells both sides.
  if (const cuda::InContext in_context(stream.gpu);
      shuttle->queue(stream.handle, Shuttle::Bound::out, job) != cuda::success)
    return nullptr;

  if (posting.peer != sender.peer()) posting.peer = sender.peer();
  auto status = std::make_shared<transfer::Status>(
      sender.shuttle_summary(bytes),
      transfer::Awaited{transfer::Awaited::Kind::receive, static_cast<std::uint64_t>(posting.tag),
                        posting.peer});
  auto departure = std::make_shared<Departure>(std::move(*shuttle), stream.gpu, std::move(passes),
                                               std::move(posting), status, traffic);
  departure->source = std::move(slot->chunk);
  departure->flag.emplace(std::move(*flag));
  departure->trace_as("send");
  sender.announce(departure, parcel);
  sender.peer()->transfers.add(status);
  traffic.watcher.watch(std::move(departure));
  return status;
}

}  // namespace peerlane::messaging
