#include "bench/busy_work.hpp"

#include <algorithm>
#include <deque>

#include "bench/pool.hpp"
#include "units.hpp"

namespace peerlane::cli {

BusyWork::BusyWork(Device device, std::uint64_t bytes) {
  constexpr std::int64_t run = 4 * kib;
  const std::uint64_t half = std::clamp(bytes / mib * mib, mib, 256 * mib);
  const View scratch =
      context_.register_memory(random_buffer(context_, 2 * half, {device})).reshape({-1, 2, run});
  Plan plan = context_.plan(scratch.select(1, 0), scratch.select(1, 1));
  plan.start().wait();

  const std::size_t depth = device.is_cuda() ? 8 : 1;
  loop_ = std::async(std::launch::async, [this, depth, plan = std::move(plan)] {
    std::deque<Transfer> queued;
    while (!stopped_) {
      while (queued.size() < depth) queued.push_back(plan.start());
      queued.front().wait();
      queued.pop_front();
    }
    for (const Transfer& transfer : queued) transfer.wait();
  });
}

void BusyWork::finish() {
  stopped_ = true;
  if (loop_.valid()) loop_.get();
}

}  // namespace peerlane::cli
