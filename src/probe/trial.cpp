#include "probe/trial.hpp"

#include <fmt/core.h>

#include <map>

#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "probe/machine.hpp"
#include "topology/discover.hpp"
#include "topology/spelling.hpp"

namespace peerlane::probe {
namespace {

using Engine = PatternBuffer::Engine;
using Outcome = PeerTrial::Outcome;

constexpr std::string_view cure =
    "the driver's peer access does not work, as happens when PCIe ACS or the IOMMU is on; see `peerlane "
    "doctor`";

/// After a trial that could not be made, copies go without one for this many times its patience.
constexpr int rest = 10;

std::vector<PeerMode> accesses_of(PeerMode mode) {
  return mode == PeerMode::automatic ? std::vector{PeerMode::read, PeerMode::write} : std::vector{mode};
}

bool is_fault(const PeerTrial& verdict) {
  return verdict.outcome == Outcome::corrupted || verdict.outcome == Outcome::stalled;
}

class Records {
 public:
  /// Who moves, whose memory, and whether it reads or writes.
  using Key = std::tuple<cuda::Uuid, cuda::Uuid, PeerMode>;

  std::optional<PeerTrial> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(key);
    if (found == records_.end() || os::Clock::now() >= found->second.expiry) return std::nullopt;
    return found->second.verdict;
  }

  void keep(const Key& key, const PeerTrial& verdict, os::Deadline expiry) {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = records_.try_emplace(key);
    // Failing to try does not clear a pair's name, and does not spoil it either.
    if (!is_new && expiry != os::never && entry->second.expiry == os::never) return;
    const bool was_fault = is_fault(entry->second.verdict);
    entry->second = {verdict, expiry};
    if (was_fault || is_fault(verdict)) publish_faults();
    if (was_fault != is_fault(verdict)) note_news();
  }

  /// Drops the verdict once `has_ended`. A link may really be that slow, so each further stall of it is
  /// believed for one more `pause`.
  void watch(const Key& key, std::function<bool()> has_ended, os::Duration pause) {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(key);
    if (found == records_.end()) return;
    found->second.has_ended = std::move(has_ended);
    found->second.believed_until = os::Clock::now() + stalls_[key]++ * pause;
  }

  void forget_ended_stalls() {
    const std::lock_guard lock(mutex_);
    const auto is_over = [](const auto& entry) {
      const Record& record = entry.second;
      return record.has_ended && record.has_ended() && os::Clock::now() >= record.believed_until;
    };
    if (std::erase_if(records_, is_over) == 0) return;
    publish_faults();
    note_news();
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    records_.clear();
    stalls_.clear();
    publish_faults();
  }

  /// So that of many threads that meet a new pair, one tries it.
  std::unique_lock<std::mutex> take_turn(const cuda::Uuid& a, const cuda::Uuid& b) {
    std::unique_lock lock(mutex_);
    std::mutex& turn = turns_[std::minmax(a, b)];
    lock.unlock();
    return std::unique_lock(turn);
  }

 private:
  struct Record {
    PeerTrial verdict;
    os::Deadline expiry;
    /// Only of a stall.
    std::function<bool()> has_ended{};
    os::Deadline believed_until{};
  };

  /// So that a discovered topology routes as copies do.
  void publish_faults() const {
    const auto spelled = [](const cuda::Uuid& gpu) {
      return fmt::format("GPU-{}", topology::spell_uuid(gpu));
    };
    std::vector<topology::PeerFault> faults;
    for (const auto& [key, record] : records_) {
      const auto& [mover, owner, access] = key;
      if (is_fault(record.verdict))
        faults.push_back({spelled(mover), spelled(owner), access == PeerMode::read, record.verdict.detail});
    }
    topology::keep_faults_for_process(std::move(faults));
  }

  std::mutex mutex_;
  std::map<Key, Record> records_;
  std::map<Key, int> stalls_;
  std::map<std::pair<cuda::Uuid, cuda::Uuid>, std::mutex> turns_;
};

Records& records() { return os::per_process<Records>(); }

PeerTrial send_pattern(const Trial& trial, PatternBuffer& near, TrialTarget& far, PeerMode access,
                       Engine engine) {
  static std::atomic<std::uint64_t> seeds_used;
  const std::uint64_t sent = seeds_used += 2;
  const std::uint64_t stale = sent - 1;
  const bool reads = access == PeerMode::read;
  far.fill(reads ? sent : stale);
  // By the same engine and stream, which shows that a stall after it is the link's.
  near.fill(reads ? stale : sent, engine);

  const std::string what = fmt::format("when the {} of cuda:{} {} the memory of {}",
                                       engine == Engine::kernel ? "kernel" : "copy engine", trial.gpu,
                                       reads ? "read" : "wrote", trial.owner_name);
  if (!(reads ? near.pull(far.block(), engine) : near.push(far.block(), engine))) {
    return {Outcome::stalled,
            fmt::format("a trial stalled for {:g} s {}: {}", Seconds(trial.patience).count(), what, cure)};
  }
  const std::uint64_t wrong = reads ? near.count_wrong(sent) : far.count_wrong(sent);
  if (wrong == 0) return {};
  return {Outcome::corrupted,
          fmt::format("a trial corrupted {} of {} bytes {}: {}", wrong, TrialTarget::size, what, cure)};
}

/// Records the verdict on each access, and gives the first that is not good.
PeerTrial run(const Trial& trial, const cuda::Uuid& mover) {
  const std::vector<PeerMode> accesses = accesses_of(trial.mode);
  try {
    PatternBuffer near(trial.gpu, trial.patience);
    const std::unique_ptr<TrialTarget> far = trial.make_target();
    for (const PeerMode access : accesses) {
      // A kernel that stalls would take SMs with it, so it comes second.
      PeerTrial verdict = send_pattern(trial, near, *far, access, Engine::copy_engine);
      if (!is_fault(verdict)) verdict = send_pattern(trial, near, *far, access, Engine::kernel);
      records().keep({mover, trial.owner, access}, verdict, os::never);
      if (verdict.outcome == Outcome::stalled)
        records().watch({mover, trial.owner, access}, near.watch_copies(), rest * trial.patience);
      if (is_fault(verdict)) return verdict;
    }
    return {Outcome::passed, "a pattern crossed intact, by the copy engine and by a kernel"};
  } catch (const Error& error) {
    if (!trial.is_claimed && memory::is_unreachable(error)) {
      PeerTrial verdict{Outcome::unsupported, fmt::format("the driver gives cuda:{} no peer access to {}: {}",
                                                          trial.gpu, trial.owner_name, error.what())};
      for (const PeerMode access : accesses) records().keep({mover, trial.owner, access}, verdict, os::never);
      return verdict;
    }
    PeerTrial verdict{Outcome::failed, fmt::format("peer access of cuda:{} to {} could not be tried: {}",
                                                   trial.gpu, trial.owner_name, error.what())};
    for (const PeerMode access : accesses)
      records().keep({mover, trial.owner, access}, verdict, os::Clock::now() + rest * trial.patience);
    return verdict;
  }
}

}  // namespace

Trial Trial::between(int gpu, int owner, PeerMode mode, os::Duration patience) {
  return {gpu, cuda::uuid_of(owner), fmt::format("cuda:{}", owner), mode, patience, [=] {
            return std::make_unique<PatternBuffer>(owner, patience);
          }};
}

std::optional<PeerTrial> known_fault(const Trial& trial) {
  const cuda::Uuid mover = cuda::uuid_of(trial.gpu);
  for (const PeerMode access : accesses_of(trial.mode)) {
    for (const Records::Key& key : {Records::Key{mover, trial.owner, access}, {trial.owner, mover, access}}) {
      if (auto verdict = records().find(key); verdict && is_fault(*verdict)) return verdict;
    }
  }
  return std::nullopt;
}

PeerTrial verdict_of(const Trial& trial) {
  const cuda::Uuid mover = cuda::uuid_of(trial.gpu);
  const auto turn = records().take_turn(mover, trial.owner);
  if (std::optional<PeerTrial> fault = known_fault(trial)) return std::move(*fault);
  for (const PeerMode access : accesses_of(trial.mode)) {
    std::optional<PeerTrial> verdict = records().find({mover, trial.owner, access});
    if (!verdict) return run(trial, mover);
    if (verdict->outcome != Outcome::passed) return std::move(*verdict);
  }
  return {};
}

PeerTrial try_anew(const Trial& trial) {
  const cuda::Uuid mover = cuda::uuid_of(trial.gpu);
  const auto turn = records().take_turn(mover, trial.owner);
  return run(trial, mover);
}

void forget_ended_stalls() { records().forget_ended_stalls(); }

void forget_verdicts() { records().clear(); }

}  // namespace peerlane::probe
