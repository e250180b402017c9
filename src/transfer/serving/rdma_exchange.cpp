#include "transfer/serving/rdma_exchange.hpp"

#include <fmt/core.h>

#include "cuda/gpudirect.hpp"
#include "lanes/rdma/channel.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "transfer/serving/one_sided.hpp"

namespace peerlane::transfer {
namespace {

using Flow = Link::Flow;
using Kind = verbs::Request::Kind;
using lanes::rdma::Connection;
using verbs::Access;

/// Sends the chunk's request.
using Ask = std::function<void(wire::Carriage)>;

/// How long a revocation waits for a one-sided chunk to end, before it destroys the queue pair.
constexpr std::chrono::milliseconds revocation_grace{100};

lanes::rdma::QueuePairChannel& channel_of(Link& link) {
  return static_cast<lanes::rdma::QueuePairChannel&>(link.channel());
}

/// A link, with what makes this end break off.
struct Stoppable {
  Link& link;
  copier::Stop stop;
  Connection& connection = channel_of(link).connection();

  [[noreturn]] static void break_off() { throw PeerLost("the chunk was broken off"); }

  AwaitProgress awaiter() const {
    return [this](const Connection::Condition& condition) {
      if (stop() ||
          !link.await([&](os::Deadline deadline) { return connection.await(deadline, condition); }, stop))
        break_off();
    };
  }

  template <class Message>
  Message receive() const {
    if (!link.await(Flow::in, stop)) break_off();
    return link.receive<Message>();
  }

  NicPipeline borrow(Flow flow, const copier::Operand& operand, const StagingChoice& staging) const {
    std::optional<NicPipeline> pipeline = [&] {
      try {
        return NicPipeline::borrow(connection, flow, operand, staging.residence, link.peer().get(), stop);
      } catch (const Error& error) {
        throw RailUnusable(error.what());
      }
    }();
    if (!pipeline) break_off();
    return std::move(*pipeline);
  }

  void send(const NicPipeline& pipeline, layout::Range range) const {
    pipeline.send(
        range, [this] { return receive<wire::Room>(); }, awaiter());
  }

  void receive(const NicPipeline& pipeline, layout::Range range) const {
    pipeline.receive(
        range, [&] { link.send(pipeline.room()); }, awaiter());
  }
};

route::Remark not_by_gpudirect(const route::Obstacle& obstacle) {
  return {"not by GPUDirect, but staged through pinned memory: " + obstacle.cause, obstacle.unexpected};
}

/// Host memory can always be registered, within its limit. Some GPU memory never can.
route::Remark not_one_sided(const Error& error, const copier::Operand& operand) {
  return {fmt::format("not one-sided, but packed: {}", error.what()), !operand.on_gpu()};
}

/// Without the SMs, each of a GPU's runs would be staged by a call of its own. A work request costs less, and
/// needs no stream, so even short runs go one-sided.
bool shuns_staging(const Leg& leg) {
  return !leg.near.sms.allows_kernel() && leg.bytes() > 0 && (leg.near.on_gpu() || leg.far.on_gpu());
}

bool has_long_runs(const Chunk& chunk) {
  const Leg& leg = *chunk.leg;
  const std::uint64_t run =
      std::min({chunk.range.bytes, leg.near.sequence.mean_run(), leg.far.sequence.mean_run()});
  return !leg.near_regions.empty() && (run >= route::thresholds::one_sided_run || shuns_staging(leg));
}

/// Without taking a reference, which would hold up the end of another transfer.
bool is_same(const std::weak_ptr<sync::Work>& known, const sync::SharedWork& work) {
  return !known.owner_before(work) && !work.owner_before(known);
}

enum class Answer { admitted, declined, refused };

Answer heed(const wire::Admission& admission, sync::Work& work) {
  if (admission.failure) {
    work.fail(*admission.failure);
    return Answer::refused;
  }
  return admission.is_declined ? Answer::declined : Answer::admitted;
}

void pass_on_remark(const wire::Admission& admission, sync::Work& work) {
  if (admission.remark.empty()) return;
  work.remark({"at the peer, " + admission.remark, admission.is_fallback});
}

Answer hear_verdict(const Stoppable& end, sync::Work& work) {
  return heed({end.receive<wire::Verdict>().failure}, work);
}

Answer ask_one_sided(const Stoppable& end, const Chunk& chunk, const Ask& ask) {
  const Leg& leg = *chunk.leg;
  std::vector<verbs::Key> near_keys;
  try {
    near_keys = keys_for(leg.near_regions, leg.near.sequence, chunk.range, *end.connection.port().device,
                         leg.is_get() ? Access::near_write : Access::near_read);
  } catch (const Error& error) {
    chunk.work->remark(not_one_sided(error, leg.near));
    return Answer::declined;
  }
  ask(wire::Carriage::one_sided);
  const auto admission = end.receive<wire::Admission>();
  pass_on_remark(admission, *chunk.work);
  if (const Answer answer = heed(admission, *chunk.work); answer != Answer::admitted) return answer;

  if (admission.keys.size() > wire::Admission::max_keys) wire::throw_malformed();
  std::vector<verbs::Key> far_keys;
  far_keys.reserve(admission.keys.size());
  for (const wire::Room& room : admission.keys) far_keys.push_back({room.address, room.size, 0, room.key});
  move_one_sided(end.connection, leg.is_get() ? Kind::read : Kind::write, {leg.near.sequence, near_keys},
                 {leg.far.sequence, far_keys}, chunk.range, end.awaiter());
  end.link.send(wire::Verdict());
  if (!leg.is_get()) return hear_verdict(end, *chunk.work);
  if (leg.near.on_gpu()) cuda::flush_nic_writes(leg.near.gpu);
  // Nothing answers this verdict, and only this end would learn that it was lost.
  const verbs::Request receipt{Kind::write};
  end.connection.post_chain({&receipt, 1});
  end.awaiter()([](const Connection::Progress& so_far) { return so_far.completed == so_far.posted; });
  return Answer::admitted;
}

/// The receiver takes staging only once the sender has its own, so that no two wait for each other's.
Answer ask_packed(const Stoppable& end, const Chunk& chunk, const StagingChoice& staging, const Ask& ask) {
  const Leg& leg = *chunk.leg;
  const std::optional<NicPipeline> sender =
      leg.is_get() ? std::nullopt : std::optional(end.borrow(Flow::out, leg.near, staging));
  ask(wire::Carriage::packed);
  const auto admission = end.receive<wire::Admission>();
  const Answer answer = heed(admission, *chunk.work);
  if (answer == Answer::refused) return answer;
  if (answer == Answer::declined) throw RailUnusable("at the peer, " + admission.remark);
  pass_on_remark(admission, *chunk.work);
  if (admission.is_fallback && chunk.work->should_stop()) Stoppable::break_off();
  if (!sender) {
    end.receive(end.borrow(Flow::in, leg.near, staging), chunk.range);
    return answer;
  }
  end.send(*sender, chunk.range);
  return hear_verdict(end, *chunk.work);
}

wire::Admission remarking(const route::Remark& remark, bool is_declined) {
  return {.is_declined = is_declined, .remark = remark.reason, .is_fallback = remark.is_fallback};
}

/// Gives whether a verdict is due.
bool answer_one_sided(Link& link, const ServedView& view, const wire::ChunkRequest& request) {
  const copier::Operand& operand = view.operand();
  const bool is_get = request.direction == route::Direction::get;
  std::optional<os::Deadline> revoked;
  const Stoppable end{link, [&] {
                        if (!revoked && view.is_revoked()) revoked = os::Clock::now();
                        return revoked && os::Clock::now() > *revoked + revocation_grace;
                      }};
  wire::Admission admission;
  try {
    // The packed chunk that follows says why.
    admission.is_declined =
        choose_staging(operand, end.connection.port()).residence == route::Residence::pinned ||
        (operand.sms.allows_kernel() && operand.sequence.mean_run() < route::thresholds::one_sided_run / 2);
    if (!admission.is_declined) {
      for (const verbs::Key& key :
           keys_for(view.regions(), operand.sequence, {request.from, request.bytes},
                    *end.connection.port().device, is_get ? Access::far_read : Access::far_write))
        admission.keys.push_back({key.address, key.size, key.far});
    }
  } catch (const Error& error) {
    admission = remarking(not_one_sided(error, operand), true);
  }
  const SeverOnFailure guard(end.connection);
  link.send(admission);
  if (admission.is_declined) return false;
  end.receive<wire::Verdict>();
  if (!is_get && operand.on_gpu()) cuda::flush_nic_writes(operand.gpu);
  return !is_get;
}

bool answer_packed(Link& link, const ServedView& view, const wire::ChunkRequest& request) {
  const bool is_get = request.direction == route::Direction::get;
  const Stoppable end{link, [&] { return view.is_revoked() || link.peer()->is_lost(); }};
  const StagingChoice staging = choose_staging(view.operand(), end.connection.port());
  try {
    const NicPipeline pipeline = end.borrow(is_get ? Flow::out : Flow::in, view.operand(), staging);
    link.send(staging.against_gpudirect.cause.empty()
                  ? wire::Admission()
                  : remarking(not_by_gpudirect(staging.against_gpudirect), false));
    const layout::Range range{request.from, request.bytes};
    is_get ? end.send(pipeline, range) : end.receive(pipeline, range);
    return !is_get;
  } catch (const RailUnusable& error) {
    link.send(remarking({error.what()}, true));
    return false;
  }
}

/// Adds what the link's queue pair has posted since the last call to its rail's count.
void count_work_requests(Link& link) {
  const lanes::rdma::QueuePairChannel& channel = channel_of(link);
  if (peers::Rail* rail =
          link.peer()->rails().rdma_rail(channel.connection().port().name, channel.far_port()))
    rail->work_requests += channel.connection().take_request_count();
}

class RdmaAsker final : public Asker {
 public:
  using Asker::Asker;

  bool exchange(const Chunk& chunk) override {
    bool is_in_step = true;
    if (chunk.range.bytes <= route::thresholds::rdma_inline_chunk && !shuns_staging(*chunk.leg)) {
      is_in_step = Asker::exchange(chunk);
    } else if (move_by_nic(chunk)) {
      note_served(*chunk.leg);
    }
    count_work_requests(link_);
    return is_in_step;
  }

 private:
  /// False if the owner refused, which fails the work. Throws `PeerLost` if the link broke, or was broken
  /// because the work has stopped.
  bool move_by_nic(const Chunk& chunk) {
    const Leg& leg = *chunk.leg;
    sync::Work& work = *chunk.work;
    // A put finishes its chunk even if it is cancelled, so that nothing of it lands after it is done.
    const Stoppable end{link_, [&] { return leg.is_get() ? work.should_stop() : leg.peer->is_lost(); }};
    const Ask ask_for = [&](wire::Carriage carriage) { ask(chunk, carriage); };
    const StagingChoice staging = choose_staging(leg.near, end.connection.port());
    if (!staging.against_gpudirect.cause.empty()) {
      work.remark(not_by_gpudirect(staging.against_gpudirect));
    } else if (!is_same(packed_work_, chunk.work) && has_long_runs(chunk)) {
      if (const Answer answer = ask_one_sided(end, chunk, ask_for); answer != Answer::declined)
        return answer == Answer::admitted;
      packed_work_ = chunk.work;
    }
    return !work.should_stop() && ask_packed(end, chunk, staging, ask_for) == Answer::admitted;
  }

  /// The last that was found not to go one-sided.
  std::weak_ptr<sync::Work> packed_work_;
};

class RdmaAnswerer final : public Answerer {
 public:
  using Answerer::Answerer;

 protected:
  void answer(const wire::ChunkRequest& request) override {
    request.carriage == wire::Carriage::in_channel ? Answerer::answer(request) : move_by_nic(request);
    count_work_requests(link_);
  }

 private:
  void move_by_nic(const wire::ChunkRequest& request) {
    if (request.bytes == 0) wire::throw_malformed();
    ServedView::Passes passes;
    try {
      passes = admit(request);
    } catch (const std::exception&) {
      return link_.send(wire::Admission{os::Failure::current()});
    }
    bool owes_verdict = false;
    {
      const os::OrderedByPeer ordered{};
      owes_verdict = (request.carriage == wire::Carriage::one_sided ? answer_one_sided : answer_packed)(
          link_, view(), request);
    }
    passes.clear();
    if (owes_verdict) link_.send(wire::Verdict());
  }
};

}  // namespace

std::unique_ptr<Asker> make_rdma_asker(Link& link) { return std::make_unique<RdmaAsker>(link); }

std::unique_ptr<Answerer> make_rdma_answerer(Link& link, const shares::Shelf& shelf) {
  return std::make_unique<RdmaAnswerer>(link, shelf);
}

}  // namespace peerlane::transfer
