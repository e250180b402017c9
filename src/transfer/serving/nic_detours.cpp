#include "transfer/serving/nic_detours.hpp"

#include <fmt/core.h>

#include "lanes/rdma/joining.hpp"
#include "peerlane/error.hpp"
#include "probe/gpudirect.hpp"
#include "sync/outcome.hpp"
#include "transfer/serving/nic_pipeline.hpp"

namespace peerlane::transfer {
namespace {

using lanes::rdma::Connection;
using Flow = NicPipeline::Flow;

constexpr std::chrono::seconds pause_after_failure{8};

}  // namespace

NicDetours::NicDetours(const Options& resolved)
    : is_allowed_(std::ranges::count(*resolved.lanes, Lane::rdma) > 0),
      wishes_(verbs::wishes_of(resolved)),
      patience_(std::chrono::ceil<os::Duration>(*resolved.peer_timeout)) {}

std::string NicDetours::obstacle(int src_gpu, int dst_gpu, const Nics& nics) {
  if (!is_allowed_) return "rdma is not among the lanes";
  try {
    Loop loop = take(nics);
    std::string cause = probe::against_gpudirect(src_gpu, loop[0]->port()).cause;
    if (cause.empty()) cause = probe::against_gpudirect(dst_gpu, loop[1]->port()).cause;
    if (cause.empty()) keep(nics, std::move(loop));
    return cause;
  } catch (const Error& error) {
    return error.what();
  }
}

void NicDetours::copy(const copier::Operand& dst, const copier::Operand& src, layout::Range range,
                      const Nics& nics, sync::Work& work) {
  try {
    Loop loop = take(nics);
    move(loop, dst, src, range, work);
    return keep(nics, std::move(loop));
  } catch (const Error& error) {
    if (work.should_stop()) return;
    work.remark({fmt::format("not by the NICs, but through the host: {}", error.what()), true});
    const std::lock_guard lock(mutex_);
    Pool& pool = pools_[nics];
    if (os::Clock::now() >= pool.rests_until)
      pool = {{}, error.what(), os::Clock::now() + pause_after_failure};
  }
  copier::forward_slices(dst, src, range, std::nullopt, [&] { return work.should_stop(); });
}

NicDetours::Loop NicDetours::take(const Nics& nics) {
  {
    const std::lock_guard lock(mutex_);
    Pool& pool = pools_[nics];
    if (os::Clock::now() < pool.rests_until) throw Error(pool.trouble);
    if (!pool.idle.empty()) {
      Loop loop = std::move(pool.idle.back());
      pool.idle.pop_back();
      return loop;
    }
  }
  return lanes::rdma::loop_back(verbs::find_port(nics.first, wishes_), verbs::find_port(nics.second, wishes_),
                                patience_);
}

void NicDetours::keep(const Nics& nics, Loop loop) {
  const std::lock_guard lock(mutex_);
  pools_[nics].idle.push_back(std::move(loop));
}

void NicDetours::move(const Loop& loop, const copier::Operand& dst, const copier::Operand& src,
                      layout::Range range, sync::Work& work) const {
  const copier::Stop stop = [&] { return work.should_stop(); };
  const auto sender = NicPipeline::borrow(*loop[0], Flow::out, src, route::Residence::gpu, nullptr, stop);
  const auto receiver = NicPipeline::borrow(*loop[1], Flow::in, dst, route::Residence::gpu, nullptr, stop);
  if (!sender || !receiver) return;

  // Settled by the first end that fails, which ends the other.
  sync::Outcome failed;
  const auto awaiter = [&](Connection& end) -> AwaitProgress {
    return [&](const Connection::Condition& condition) {
      const os::Deadline deadline = os::Clock::now() + patience_;
      while (!end.await(os::Clock::now() + std::chrono::milliseconds(10), condition)) {
        if (failed.is_settled() || stop() || os::Clock::now() > deadline)
          throw Timeout("the NICs made no progress");
      }
    };
  };
  const auto noting_failure = [&](const os::Task& half) {
    try {
      half();
    } catch (...) {
      failed.settle(os::Failure::current());
    }
  };
  std::thread sending = os::start_thread("peerlane-copy", [&] {
    noting_failure([&] {
      sender->send(
          range, [&] { return receiver->room(); }, awaiter(*loop[0]));
    });
  });
  noting_failure([&] {
    receiver->receive(
        range, [] {}, awaiter(*loop[1]));
  });
  sending.join();
  if (failed.is_settled()) failed.failure()->raise();
}

}  // namespace peerlane::transfer
