#include "transfer/serving/relay_exchange.hpp"

#include "cuda/gpu.hpp"
#include "os/ordered_by_peer.hpp"
#include "transfer/serving/far_trial.hpp"
#include "transfer/serving/relay.hpp"

namespace peerlane::transfer {
namespace {

/// Between two GPUs the buffer is the owner's, so that the near GPU crosses the link, as it was tried.
Relay::Attempt agree_on_relay(Link& link, const std::optional<RelayWish>& wish) {
  if (!wish) return {Relay::propose(link, std::nullopt).relay, {}};
  if (wish->lender) link.send_first(wire::WantBuffer{*wish->lender});
  return wish->lender ? Relay::accept(link, link.receive_first<wire::RelayBuffer>(), wish->near_gpu)
                      : Relay::propose(link, wish->near_gpu);
}

class RelayAsker final : public Asker {
 public:
  RelayAsker(Link& link, Relay::Attempt attempt)
      : Asker(link), relay_(std::move(attempt.relay)), obstacle_(std::move(attempt.obstacle)) {}

  bool exchange(const Chunk& chunk) override {
    if (relay_) return exchange_through_relay(chunk);
    if (!obstacle_.empty()) {
      chunk.work->remark(
          {"a link has no shared GPU buffer, so its bytes cross the host and a socket: " + obstacle_, true});
      if (chunk.work->should_stop()) return true;
    }
    return Asker::exchange(chunk);
  }

 private:
  bool exchange_through_relay(const Chunk& chunk) {
    const Leg& leg = *chunk.leg;
    sync::Work& work = *chunk.work;
    if (!leg.is_get()) {
      work.attempt([&] { relay_->pack(leg.near, chunk.range); });
      if (work.should_stop()) return true;
    }
    ask(chunk);
    // A put waits even if it is cancelled, so that nothing of it lands after it is done.
    if (leg.is_get() && !link_.await(Link::Flow::in, [&] { return work.should_stop(); })) return false;
    if (!hear_verdict(work)) return true;
    note_served(leg);
    if (leg.is_get()) work.attempt([&] { relay_->unpack(leg.near, chunk.range); });
    return true;
  }

  std::optional<Relay> relay_;
  /// Why it has none, if it should have one.
  std::string obstacle_;
};

class RelayAnswerer final : public Answerer {
 public:
  RelayAnswerer(Link& link, const shares::Shelf& shelf) : Answerer(link, shelf) {
    const wire::Frame first = link_.receive_first_frame();
    if (first.type != wire::WantBuffer::type) {
      relay_ = Relay::accept(link_, wire::from_frame<wire::RelayBuffer>(first)).relay;
      return;
    }
    const auto wish = wire::from_frame<wire::WantBuffer>(first);
    relay_ = Relay::propose(link_, cuda::find_gpu_in_use(wish.gpu)).relay;
    if (!relay_ || wish.trial_milliseconds == 0) return;
    const os::Duration patience = std::chrono::milliseconds(wish.trial_milliseconds);
    trial_.emplace(relay_->gpu(), std::min(patience, link_.patience()), relay_->block());
  }

  void answer_next() override {
    if (!trial_) return Answerer::answer_next();
    link_.send(answer_trial(*trial_, link_.receive<wire::PatternRequest>()));
  }

 protected:
  void answer(const wire::ChunkRequest& request) override {
    if (!relay_) return Answerer::answer(request);
    wire::Verdict verdict;
    try {
      // Held until the GPU is done with the view, which does not depend on the peer.
      const ServedView::Passes passes = admit(request);
      const os::OrderedByPeer ordered{};
      const layout::Range range{request.from, request.bytes};
      request.direction == route::Direction::get ? relay_->pack(view().operand(), range)
                                                 : relay_->unpack(view().operand(), range);
    } catch (const std::exception&) {
      verdict.failure = os::Failure::current();
    }
    link_.send(verdict);
  }

 private:
  std::optional<Relay> relay_;
  std::optional<probe::PatternBuffer> trial_;
};

}  // namespace

std::unique_ptr<Asker> make_relay_asker(Link& link, const std::optional<RelayWish>& wish) {
  return std::make_unique<RelayAsker>(link, agree_on_relay(link, wish));
}

std::unique_ptr<Answerer> make_relay_answerer(Link& link, const shares::Shelf& shelf) {
  return std::make_unique<RelayAnswerer>(link, shelf);
}

}  // namespace peerlane::transfer
