#include "transfer/serving/far_trial.hpp"

#include "memory/gpu_block.hpp"
#include "peerlane/error.hpp"
#include "transfer/serving/relay.hpp"

namespace peerlane::transfer {
namespace {

class BorrowedTarget final : public probe::TrialTarget {
 public:
  BorrowedTarget(Link link, std::shared_ptr<memory::Block> block)
      : link_(std::move(link)), block_(std::move(block)) {}

  const std::shared_ptr<memory::Block>& block() const override { return block_; }
  void fill(std::uint64_t seed) override { ask({seed, false}); }
  std::uint64_t count_wrong(std::uint64_t seed) override { return ask({seed, true}); }

 private:
  std::uint64_t ask(const wire::PatternRequest& request) {
    link_.send(request);
    const auto result = link_.receive<wire::PatternResult>();
    if (result.failure) throw Error("at the peer, " + result.failure->message);
    return result.wrong_bytes;
  }

  Link link_;
  std::shared_ptr<memory::Block> block_;
};

}  // namespace

std::unique_ptr<probe::TrialTarget> borrow_trial_target(Link link, const cuda::Uuid& owner, int gpu,
                                                        os::Duration patience) {
  // An owner whose GPU is busy must say so before the link gives it up.
  const auto owner_patience =
      std::chrono::ceil<std::chrono::milliseconds>(std::min(patience, link.patience() / 2));
  link.send_first(wire::WantBuffer{owner, static_cast<std::uint32_t>(owner_patience.count())});
  const Relay::Attempt borrowed = Relay::accept(link, link.receive_first<wire::RelayBuffer>(), gpu);
  if (borrowed.is_unreachable) throw memory::Unreachable(borrowed.obstacle);
  if (!borrowed.relay) throw Error(borrowed.obstacle);
  if (borrowed.relay->size() < probe::TrialTarget::size) wire::throw_malformed();
  return std::make_unique<BorrowedTarget>(std::move(link), borrowed.relay->block());
}

wire::PatternResult answer_trial(probe::PatternBuffer& buffer, const wire::PatternRequest& request) {
  try {
    if (request.checks) return {buffer.count_wrong(request.seed)};
    buffer.fill(request.seed);
    return {};
  } catch (const Error&) {
    return {0, os::Failure::current()};
  }
}

}  // namespace peerlane::transfer
