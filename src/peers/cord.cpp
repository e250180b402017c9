#include "peers/cord.hpp"

#include <poll.h>

#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {
namespace {

/// Half the peer timeout at most, and enough for TCP to get over two lost packets.
constexpr std::uint64_t rounds_until_cut = 4;
/// After so much, a sender is told what it need not keep without waiting for the next round.
constexpr std::size_t reported_every = 256 << 10;

/// What may wait for a peer that does not read, or does not say that it has.
constexpr std::size_t max_backlog_bytes = 1 << 30;

std::size_t cost_of(const std::string& frame) { return frame.size() + 128; }

}  // namespace

bool Cord::send(std::string frame, os::SharedFd attached) {
  const std::lock_guard lock(mutex_);
  if (strands_.empty()) return true;
  if (std::max(kept_bytes_, strands_.front()->outbox_bytes_) > max_backlog_bytes) return false;
  if (may_resume_) kept_bytes_ += cost_of(kept_.emplace_back(frame));
  queue(*strands_.front(), {std::move(frame), std::move(attached)});
  return true;
}

bool Cord::is_flushed() const {
  const std::lock_guard lock(mutex_);
  return strands_.empty() || strands_.front()->outbox_.empty();
}

void Cord::shut() {
  const std::lock_guard lock(mutex_);
  for (const SharedStrand& strand : strands_) strand->stream_->shut();
}

bool Cord::has_hung_up() const {
  const std::lock_guard lock(mutex_);
  return strands_.empty() || (!may_resume_ && os::wait_for_fd(strands_.front()->stream_->fd().get(),
                                                              POLLRDHUP, os::Clock::now()));
}

void Cord::attach(const SharedStrand& strand, os::Task on_ready) {
  strand->heard_in_round_ = peer_round_;
  if (strand->rail_ != nullptr) {
    strand->rail_->heard_in_round = peer_round_;
    strand->rail_->mend();
  }
  const std::lock_guard lock(mutex_);
  if (strand->has_read_ahead()) reactor_.post(on_ready);
  reactor_.watch(strand->stream_->fd().get(), std::move(on_ready));
  strands_.push_back(strand);
  if (strand->lane_ == Lane::rdma) resume_on_best();
}

std::optional<wire::Frame> Cord::receive(Strand& strand) {
  const std::size_t before = strand.reader_.received();
  std::optional<wire::Frame> frame = strand.reader_.read(*strand.stream_);
  if (frame && frame->type == wire::Type::heartbeat) {
    const auto heartbeat = wire::from_frame<wire::Heartbeat>(*frame);
    peer_round_ = std::max(peer_round_, heartbeat.round);
    forget_up_to(heartbeat.received);
  }
  if (frame || strand.reader_.received() != before) note_heard(strand);
  if (!frame || frame->type == wire::Type::heartbeat) return frame;

  wire::Frame of_no_concern{wire::Type::heartbeat, {}};
  if (frame->type == wire::Type::resume) {
    strand.next_frame_ = wire::from_frame<wire::Resume>(*frame).next;
    if (strand.next_frame_ > received_) wire::throw_malformed();
    return of_no_concern;
  }
  if (strand.next_frame_++ < received_) return of_no_concern;
  ++received_;
  unreported_bytes_ += sizeof(wire::FrameHeader) + frame->body.size();
  if (may_resume_ && unreported_bytes_ >= reported_every) {
    const std::lock_guard lock(mutex_);
    send_heartbeat(strand);
  }
  return frame;
}

void Cord::flush(Strand& strand) {
  const std::lock_guard lock(mutex_);
  if (strand.awaiting_room_) write(strand);
}

bool Cord::sever(Strand& strand) {
  std::shared_ptr<os::ByteStream> closed_after_unlocking;
  const std::lock_guard lock(mutex_);
  const bool was_in_use = strands_.front().get() == &strand;
  reactor_.unwatch(strand.stream_->fd().get());
  closed_after_unlocking.swap(strand.stream_);
  strand.outbox_.clear();
  std::erase_if(strands_, [&](const SharedStrand& each) { return each.get() == &strand; });
  if (was_in_use && !strands_.empty()) resume_on_best();
  return !strands_.empty();
}

void Cord::close() {
  {
    const std::lock_guard lock(mutex_);
    kept_.clear();
  }
  const std::vector<SharedStrand> all = strands();
  // From the back, so that none is resumed on.
  for (auto strand = all.rbegin(); strand != all.rend(); ++strand) sever(**strand);
}

void Cord::beat(Rails& rails) {
  ++own_round_;
  for (const SharedStrand& strand : strands()) {
    if (peer_round_ - strand->heard_in_round_ >= rounds_until_cut && strands().size() > 1) {
      sever(*strand);
    } else {
      const std::lock_guard lock(mutex_);
      if (strand->outbox_.empty()) send_heartbeat(*strand);
    }
  }
  if (!may_resume_) return;
  for (Rail* rail : rails.all()) {
    if (rail->lane() == Lane::tcp && !rail->is_cut() &&
        peer_round_ - rail->heard_in_round >= rounds_until_cut)
      rail->cut("it has fallen silent, while the peer is heard by another way");
  }
}

std::size_t Cord::count(Lane lane) const {
  return std::ranges::count(strands(), lane, [](const SharedStrand& strand) { return strand->lane_; });
}

std::size_t Cord::count(const Rail& rail) const {
  return std::ranges::count(strands(), &rail, [](const SharedStrand& strand) { return strand->rail_; });
}

std::vector<SharedStrand> Cord::strands() const {
  const std::lock_guard lock(mutex_);
  return strands_;
}

void Cord::note_heard(Strand& strand) {
  last_heard_ = os::Clock::now();
  strand.heard_in_round_ = peer_round_;
  if (strand.rail_ != nullptr) strand.rail_->heard_in_round = peer_round_;
}

void Cord::forget_up_to(std::uint64_t received) {
  const std::lock_guard lock(mutex_);
  for (; first_kept_ < received && !kept_.empty(); ++first_kept_) {
    kept_bytes_ -= cost_of(kept_.front());
    kept_.pop_front();
  }
}

void Cord::queue(Strand& strand, Strand::Outgoing outgoing) {
  strand.outbox_bytes_ += cost_of(outgoing.bytes);
  strand.outbox_.push_back(std::move(outgoing));
  if (!strand.awaiting_room_) write(strand);
}

void Cord::write(Strand& strand) {
  std::deque<Strand::Outgoing>& outbox = strand.outbox_;
  try {
    while (!outbox.empty()) {
      Strand::Outgoing& next = outbox.front();
      const iovec rest{next.bytes.data() + next.sent, next.bytes.size() - next.sent};
      const std::size_t count =
          strand.stream_->send_some({&rest, 1}, next.sent == 0 ? next.attached.get() : nullptr);
      if (count == 0) break;
      next.sent += count;
      if (next.sent < next.bytes.size()) continue;
      strand.outbox_bytes_ -= cost_of(next.bytes);
      outbox.pop_front();
    }
  } catch (const PeerLost&) {
    // The reading side finds it broken, once it has read what the peer sent before it went.
    outbox.clear();
    strand.outbox_bytes_ = 0;
    strand.stream_->shut();
  }
  if (strand.awaiting_room_ == outbox.empty()) {
    strand.awaiting_room_ = !outbox.empty();
    reactor_.watch_writable(strand.stream_->fd().get(), strand.awaiting_room_);
  }
}

void Cord::send_heartbeat(Strand& strand) {
  unreported_bytes_ = 0;
  queue(strand, {wire::to_frame(wire::Heartbeat{own_round_, received_}).on_the_wire()});
}

void Cord::resume_on_best() {
  const auto best = std::ranges::max_element(strands_, {}, [this](const SharedStrand& strand) {
    const bool is_current = peer_round_ - strand->heard_in_round_ <= 1;
    return std::pair(is_current, strand->lane_ == Lane::rdma);
  });
  std::iter_swap(strands_.begin(), best);
  Strand& strand = *strands_.front();
  runs_on_rdma_ = strand.lane_ == Lane::rdma;
  queue(strand, {wire::to_frame(wire::Resume{first_kept_}).on_the_wire()});
  for (const std::string& frame : kept_) queue(strand, {frame});
}

}  // namespace peerlane::peers
