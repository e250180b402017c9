#include "streams/warden.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <vector>

#include "copier/gpu_queue.hpp"
#include "cuda/gpu.hpp"
#include "os/process.hpp"

namespace peerlane::streams {
namespace {

constexpr std::chrono::milliseconds round{20};

std::size_t hardware_queues() {
  const char* given = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  // Engines set it to 1 to order their launches, and one waiting stream is no jam.
  return std::clamp<long>(given != nullptr ? std::strtol(given, nullptr, 10) : 0, 8, 32);
}

os::Failure timed_out(os::Duration patience, std::string_view cause) {
  return {os::Failure::Kind::timeout, fmt::format("a stream was released after {:g} s, the peer_timeout: {}",
                                                  Seconds(patience).count(), cause)};
}

}  // namespace

struct Watched::Entry {
  Wait wait;
  /// Counted in rounds rather than by the clock, so that a freeze of this process is no jam.
  os::Duration reached_for{};
  bool is_under_way = false;
  bool was_given_up = false;
  std::shared_ptr<const std::atomic<bool>> blocks_receive{};
};

class Watched::Warden {
 public:
  std::list<Entry>::iterator add(Wait wait) {
    const std::lock_guard lock(mutex);
    if (!patrolling_) threads_.submit([this] { patrol(); });
    patrolling_ = true;
    return entries.insert(entries.end(), {std::move(wait)});
  }

  void remove(std::list<Entry>::iterator entry) {
    std::list<Entry> dropped_after_unlocking;
    const std::lock_guard lock(mutex);
    gpus_[entry->wait.gpu].none_released_for = {};
    dropped_after_unlocking.splice(dropped_after_unlocking.end(), entries, entry);
  }

  std::mutex mutex;
  std::list<Entry> entries;

 private:
  struct Gpu {
    os::Duration none_released_for{};
    os::Duration library_stalled_for{};
    std::set<const void*> waiting_streams;
    os::Duration driver_blocked_for{};
    std::optional<os::Failure> fault;
  };

  void patrol() {
    while (true) {
      std::this_thread::sleep_for(round);
      std::vector<os::Task> sequels;
      {
        const std::lock_guard lock(mutex);
        patrolling_ = !entries.empty();
        if (!patrolling_) return;
        survey();
        for (Entry& entry : entries) {
          const auto cause = cause_to_give_up(entry);
          if (cause && !std::exchange(entry.was_given_up, true))
            sequels.push_back(entry.wait.give_up(*cause));
        }
      }
      for (os::Task& sequel : sequels) os::run_logged([&] { threads_.submit(std::move(sequel)); });
    }
  }

  void survey() {
    for (auto& [number, gpu] : gpus_) gpu.waiting_streams.clear();
    for (Entry& entry : entries) {
      gpus_[entry.wait.gpu].waiting_streams.insert(entry.wait.stream);
      if (entry.wait.is_reached()) entry.reached_for += round;
    }
    for (auto& [number, gpu] : gpus_) {
      if (gpu.waiting_streams.empty()) continue;
      gpu.none_released_for =
          gpu.waiting_streams.size() < queues_ ? os::Duration() : gpu.none_released_for + round;
      copier::GpuStation& station = copier::GpuStation::of(number);
      gpu.library_stalled_for = station.stalled_for();
      gpu.driver_blocked_for =
          cuda::is_call_overdue(number) ? gpu.driver_blocked_for + round : os::Duration();
      gpu.fault = station.fault();
    }
  }

  std::optional<os::Failure> cause_to_give_up(const Entry& entry) {
    const Gpu& gpu = gpus_[entry.wait.gpu];
    const os::Duration patience = entry.wait.patience;
    if (gpu.fault) return gpu.fault;
    if (entry.reached_for <= patience) return std::nullopt;
    if (entry.is_under_way && gpu.driver_blocked_for > patience) {
      return timed_out(
          patience,
          "the CUDA driver is blocked until that stream goes on, as it is by cudaFree, by a kernel's "
          "first launch, and by a full stream. Run the work once beforehand and synchronise, or set "
          "CUDA_MODULE_LOADING=EAGER");
    }
    if (entry.blocks_receive && *entry.blocks_receive) {
      return timed_out(patience,
                       "its send was not received, and a receive from that peer is queued behind it, so both "
                       "sides may be sending first. Receive on another stream");
    }
    if (gpu.none_released_for <= patience && gpu.library_stalled_for <= patience) return std::nullopt;
    return timed_out(patience,
                     fmt::format("{} waiting stream(s) block the GPU's hardware queues. Let fewer wait "
                                 "at once, or raise CUDA_DEVICE_MAX_CONNECTIONS",
                                 gpu.waiting_streams.size()));
  }

  const std::size_t queues_ = hardware_queues();
  std::map<int, Gpu> gpus_;
  bool patrolling_ = false;
  os::ThreadPool threads_{"peerlane-warden", os::ThreadPool::unbounded};
};

Watched::Watched(Wait wait)
    : holds_off_frees_(wait.is_queued_already),
      warden_(os::per_process<Warden>()),
      entry_(warden_.add(std::move(wait))) {}

Watched::~Watched() { warden_.remove(entry_); }

void Watched::note_under_way() {
  const std::lock_guard lock(warden_.mutex);
  entry_->is_under_way = true;
  entry_->reached_for = {};
}

void Watched::note_send(std::shared_ptr<const std::atomic<bool>> has_receive_behind) {
  const std::lock_guard lock(warden_.mutex);
  entry_->blocks_receive = std::move(has_receive_behind);
}

}  // namespace peerlane::streams
