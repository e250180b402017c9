#include "transfer/stepping.hpp"

#include <deque>

#include "memory/staging.hpp"

namespace peerlane::transfer {
namespace {

using memory::Staging;
using route::Residence;
using Kind = streams::Steps::Kind;

std::size_t steps_in(std::uint64_t bytes) { return (bytes + Staging::size - 1) / Staging::size; }

streams::Steps make_steps(Kind kind, std::size_t count, const copier::Operand& side, Residence buffer) {
  if (count == 0 || count > streams::Steps::most) return {};
  const copier::Operand other{{}, buffer, side.gpu};
  return {kind, count, kind == Kind::unpack ? side : other, kind == Kind::unpack ? other : side};
}

/// Whether the bytes of a leg cross the host on their way to or from that GPU, on the side that `kind` names.
bool is_staged(const Leg& leg, Kind kind, int gpu) {
  const copier::Operand& side = kind == Kind::unpack ? leg.dst() : leg.src();
  const bool is_addressable = &side == &leg.near || leg.choice.way == route::Way::mapped;
  const bool stays_on_gpu = leg.uses_shared_gpu_buffer() || leg.third_gpu() || leg.takes_nic_detour();
  return is_addressable && side.on_gpu() && side.gpu == gpu && side.sms.allows_kernel() && !stays_on_gpu &&
         !leg.direct_gpu();
}

/// A receive's steps are queued before its sender's limit is known.
bool keeps_to_limit(const streams::Steps& steps, const Leg& leg) {
  return copier::sm_limit(steps.dst, steps.src) <= leg.near.sms;
}

class Stepper {
 public:
  Stepper(Engine& engine, const Leg& leg, sync::SharedWork work, streams::SharedPassage passage)
      : work_(std::move(work)),
        passage_(std::move(passage)),
        engine_(engine),
        leg_(leg),
        unpacks_(passage_->gate().steps().kind == Kind::unpack),
        gpu_(passage_->gate().gpu()),
        fault_(gpu_) {}
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  /// The staging may go back only once nothing uses it.
  ~Stepper() {
    passage_ = nullptr;
    for (const Pending& pending : unfinished_) os::poll_until(os::never, pending);
  }

  /// Each step has a first half that fills a buffer, and a second that drains it.
  void run() {
    if (leg_.choice.lane == Lane::rdma)
      work_->remark(
          {"not by GPUDirect: a transfer on a stream has that stream stage its bytes in pinned memory"});
    borrow([this] { return work_->should_stop(); });
    if (count_ > 1) borrow([] { return true; });
    while (finished_ < count_ && !work_->should_stop()) {
      os::poll_until(os::never, [this] { return advance() || work_->should_stop(); });
    }
  }

 private:
  using Pending = std::function<bool()>;

  void borrow(const copier::Stop& give_up) {
    if (auto staging = Staging::borrow({Staging::Use::caller_stream, gpu_}, give_up))
      buffers_.push_back(std::move(*staging));
  }

  bool advance() {
    if (filling_ < std::min(count_, finished_ + buffers_.size())) {
      unfinished_.push_back(unpacks_ ? on_host(filling_) : on_stream(filling_));
      ++filling_;
    } else if (draining_ < filling_ && unfinished_[draining_ - finished_]() && !work_->should_stop()) {
      unfinished_[draining_ - finished_] = unpacks_ ? on_stream(draining_) : on_host(draining_);
      // Whatever the stream does after the last kernel sees all the bytes.
      if (++draining_ == count_ && unpacks_) passage_ = nullptr;
    } else if (finished_ < draining_ && unfinished_.front()()) {
      unfinished_.pop_front();
      ++finished_;
    } else {
      return false;
    }
    return true;
  }

  streams::Order order_for(std::size_t step) const {
    const std::uint64_t position = step * Staging::size;
    return {reinterpret_cast<layout::Address>(buffers_[step % buffers_.size()].bytes().data()), position,
            std::min<std::uint64_t>(Staging::size, leg_.bytes() - position)};
  }

  Pending on_stream(std::size_t step) {
    return [this, has_ended = passage_->order(step, order_for(step))] {
      if (has_ended()) return true;
      if (fault_.has_faulted()) work_->fail(*fault_.failure());
      return fault_.failure().has_value();
    };
  }

  Pending on_host(std::size_t step) {
    const streams::Order order = order_for(step);
    const auto ended = std::make_shared<std::atomic<bool>>();
    const std::shared_ptr<Leg> leg(new Leg(leg_), [ended](const Leg* done) {
      delete done;
      *ended = true;
    });
    // The buffer stands in for the GPU's side, placed so that it begins at this step's position.
    copier::Operand& buffer = unpacks_ == leg->is_get() ? leg->near : leg->far;
    buffer = {.sequence = {}, .residence = Residence::pinned, .sms = buffer.sms};
    leg->near_regions.clear();
    buffer.sequence.append(order.buffer - order.position, order.position + order.bytes);
    work_->attempt([&] {
      engine_.start_leg(*leg, {order.position, order.bytes}, sync::holding(work_, leg));
    });
    return [ended] { return ended->load(); };
  }

  sync::SharedWork work_;  // First, so that it is let go last.
  streams::SharedPassage passage_;
  Engine& engine_;
  const Leg& leg_;
  bool unpacks_;
  int gpu_;
  copier::FaultCheck fault_;
  std::vector<Staging> buffers_;
  std::deque<Pending> unfinished_;
  std::size_t count_ = steps_in(leg_.bytes());
  // The steps that have begun each half, and that have ended.
  std::size_t filling_ = 0;
  std::size_t draining_ = 0;
  std::size_t finished_ = 0;
};

}  // namespace

streams::Steps steps_for(const Leg& leg, int gpu) {
  if (leg.bytes() > 0 && leg.direct_gpu() == gpu && leg.near.sms.allows_kernel())
    return {Kind::whole, 1, leg.dst(), leg.src()};
  if (is_staged(leg, Kind::unpack, gpu))
    return make_steps(Kind::unpack, steps_in(leg.bytes()), leg.dst(), Residence::pinned);
  if (is_staged(leg, Kind::pack, gpu))
    return make_steps(Kind::pack, steps_in(leg.bytes()), leg.src(), Residence::pinned);
  return {};
}

streams::Steps steps_for(const shares::View& view, route::SmLimit sms, Kind kind, int gpu, bool from_gpu) {
  if (view.device() != Device::cuda(gpu)) return {};
  copier::Operand side{{}, Residence::gpu, gpu, sms};
  side.sequence.append(view.selection(), view.segments().addresses);
  const std::size_t count = steps_in(side.sequence.bytes());
  return from_gpu ? make_steps(kind, std::min<std::size_t>(count, 1), side, Residence::gpu)
                  : make_steps(kind, count, side, Residence::pinned);
}

std::optional<streams::Order> single_order(const Leg& leg, const streams::Gate& gate) {
  const Kind kind = gate.steps().kind;
  if (kind == Kind::whole) return streams::Order{0, 0, leg.bytes()};
  const layout::Sequence& buffer = (kind == Kind::unpack ? leg.src() : leg.dst()).sequence;
  if (kind == Kind::none || !keeps_to_limit(gate.steps(), leg) || leg.direct_gpu() != gate.gpu() ||
      buffer.runs() != 1)
    return std::nullopt;
  return streams::Order{buffer.parts().front().origin, 0, leg.bytes()};
}

bool can_be_stepped(const Leg& leg, const streams::Gate& gate) {
  const streams::Steps& steps = gate.steps();
  return leg.bytes() > 0 && steps_in(leg.bytes()) <= steps.count && keeps_to_limit(steps, leg) &&
         is_staged(leg, steps.kind, gate.gpu());
}

void move_in_steps(Engine& engine, const Leg& leg, const sync::SharedWork& work,
                   streams::SharedPassage passage) {
  Stepper stepper(engine, leg, work, std::move(passage));
  work->attempt([&] { stepper.run(); });
}

}  // namespace peerlane::transfer
