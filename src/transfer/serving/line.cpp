#include "transfer/serving/line.hpp"

#include <fmt/core.h>

#include <numeric>

#include "route/thresholds.hpp"

namespace peerlane::transfer {
namespace {

using route::RailHealth;
using namespace route::thresholds;

/// Tiny, short or long. A transfer may overtake those of a higher class.
std::size_t class_of(const Line::Job& job) {
  return job.whole_bytes <= tiny_transfer ? 0 : job.whole_bytes <= short_transfer ? 1 : 2;
}

}  // namespace

Line::Line(peers::SharedPeer peer, Kind kind, int links, bool may_fall_back)
    : peer(std::move(peer)),
      kind(std::move(kind)),
      links_(this->kind.relay ? std::clamp(links, fewest_relay_links, most_relay_links) : links),
      may_fall_back_(may_fall_back) {}

void Line::add(const Chunk& whole) {
  const auto has_failed = [](const peers::Rail* rail) { return rail->health() == RailHealth::resting; };
  if (std::ranges::all_of(rails_.rails(), has_failed))
    std::ranges::for_each(rails_.rails(), &peers::Rail::make_due);
  jobs_.push_back({whole, whole.range.bytes});
}

std::vector<Line::Worker> Line::hire() {
  std::vector<Worker> hired;
  if (jobs_.empty()) return hired;
  if (rails_known_ != peer->rails().count()) rank_rails();
  duties_ = rails_.duties();
  std::ranges::stable_sort(duties_, std::greater(), [](const auto& duty) { return duty.rail->rate.load(); });
  const auto take_on = [&](const Worker& worker) {
    Crew& crew = crews_[worker.rail];
    ++crew.workers;
    ++crew.free;
    ++workers_;
    hired.push_back(worker);
  };
  const int waiting = chunks_waiting();
  // Only a rail that is known to work takes chunks off the others' hands, and not by workers that still dial.
  const auto works = [](const peers::Rail* rail) { return rail->health() == RailHealth::working; };
  int unclaimed = waiting;
  for (const auto& [rail, is_on_trial] : duties_) {
    if (is_on_trial && crews_[rail].workers == 0) take_on({rail});
    if (works(rail)) unclaimed -= crews_[rail].ready();
  }
  while (peers::Rail* rail = unclaimed > 0 ? least_loaded_rail(waiting) : nullptr) {
    take_on({rail});
    if (works(rail)) --unclaimed;
  }
  const auto at_work = std::ranges::find(duties_, false, &peers::RailChoice::Duty::is_on_trial);
  if (has_express_ || kind.relay || at_work == duties_.end()) return hired;
  const Crew& crew = crews_[at_work->rail];
  if (crew.free == 0 && next_to_overtake() != jobs_.end() && os::Clock::now() >= crew.hires_from) {
    has_express_ = true;
    take_on({at_work->rail, true});
  }
  return hired;
}

bool Line::has_work_for(const Worker& worker) const {
  const bool is_on_duty = std::ranges::count(duties_, worker.rail, &peers::RailChoice::Duty::rail) > 0;
  return is_on_duty && (worker.is_express ? next_to_overtake() != jobs_.end() : !jobs_.empty());
}

Line::Job Line::take(const Worker& worker, os::Duration round_trip) {
  const auto next = worker.is_express ? next_to_overtake() : jobs_.cbegin();
  Job job = *next;
  jobs_.erase(next);
  layout::Range& range = job.chunk.range;
  const std::uint64_t bytes = chunk_bytes(job, *worker.rail, round_trip);
  // A stopped job is not cut up, only to be dropped piece by piece.
  if (range.bytes > bytes && !job.chunk.work->should_stop()) {
    jobs_.push_back(job);
    jobs_.back().chunk.range = {range.from + bytes, range.bytes - bytes};
    range.bytes = bytes;
  }
  --crews_[worker.rail].free;
  ++moving_[class_of(job)];
  return job;
}

void Line::note_done(const Worker& worker, const Job& job) {
  ++crews_[worker.rail].free;
  --moving_[class_of(job)];
}

void Line::leave(const Worker& worker) {
  Crew& crew = crews_[worker.rail];
  --crew.workers;
  --crew.free;
  --workers_;
  if (worker.is_express) has_express_ = false;
}

void Line::note_no_link(const Worker& worker, const os::Failure& cause) {
  Crew& crew = crews_[worker.rail];
  crew.hires_from = os::Clock::now() + std::chrono::milliseconds(500);
  if (crew.links == 0 && !peer->is_lost()) worker.rail->note_failure(cause);
}

std::vector<Line::Job> Line::take_stopped() {
  const auto stopped = std::stable_partition(jobs_.begin(), jobs_.end(),
                                             [](const Job& job) { return !job.chunk.work->should_stop(); });
  std::vector<Job> taken(std::make_move_iterator(stopped), std::make_move_iterator(jobs_.end()));
  jobs_.erase(stopped, jobs_.end());
  return taken;
}

std::vector<Line::Job> Line::take_stranded() {
  if (workers_ > 0) return {};
  std::vector<Job> taken(std::make_move_iterator(jobs_.begin()), std::make_move_iterator(jobs_.end()));
  jobs_.clear();
  return taken;
}

std::string Line::troubles(std::optional<Lane> only) const {
  constexpr int most_named = 4;
  std::string text;
  for (int named = 0; const peers::Rail* rail : rails_.rails()) {
    const std::string trouble = rail->trouble().message;
    if (trouble.empty() || rail->lane() != only.value_or(rail->lane())) continue;
    if (++named > most_named) return text + "; and more";
    text +=
        fmt::format("{}{}{}", named > 1 ? "; " : "", rail->has_nics() ? rail->name() + ": " : "", trouble);
  }
  return text;
}

std::deque<Line::Job>::const_iterator Line::next_to_overtake() const {
  for (std::size_t lesser = 0; lesser + 1 < moving_.size(); ++lesser) {
    if (std::accumulate(moving_.begin() + lesser + 1, moving_.end(), 0) == 0) break;
    if (const auto job = std::ranges::find(jobs_, lesser, class_of); job != jobs_.end()) return job;
  }
  return jobs_.end();
}

peers::Rail* Line::least_loaded_rail(int waiting) {
  peers::Rail* best = nullptr;
  double best_share = 0;
  for (const auto& [rail, is_on_trial] : duties_) {
    const Crew& crew = crews_[rail];
    const int most = os::Clock::now() < crew.hires_from ? 1 : links_a_rail();
    if (is_on_trial || crew.workers >= most || crew.free >= waiting) continue;
    // Until it has been measured, it counts as the fastest.
    const double rate = rail->rate > 0 ? rail->rate.load() : std::max(duties_.front().rail->rate.load(), 1.0);
    const double share = rate / (crew.workers + 1);
    if (share <= best_share) continue;
    best = rail;
    best_share = share;
  }
  return best;
}

void Line::rank_rails() {
  std::vector<peers::Rail*> rails = peer->rails().all();
  rails_known_ = rails.size();
  const bool takes_tcp_too =
      kind.lane == Lane::rdma && may_fall_back_ && peer->terms().common_lanes().has(Lane::tcp);
  std::erase_if(rails, [&](const peers::Rail* rail) {
    return rail->lane() != kind.lane && !(takes_tcp_too && rail->lane() == Lane::tcp);
  });
  rails_ = {std::move(rails), kind.near_memory, kind.far_memory};
}

std::uint64_t Line::chunk_bytes(const Job& job, const peers::Rail& rail, os::Duration round_trip) const {
  // Two processes take turns at one GPU, and each turn costs more than a whole buffer's copy.
  if (kind.relay) return relay_chunk;
  route::Pace pace{rail.rate, 0, duties_.size() > 1, round_trip, rail.lane()};
  for (const auto& duty : duties_) {
    if (!duty.is_on_trial) pace.best_rate = std::max(pace.best_rate, duty.rail->rate.load());
  }
  return route::chunk_for(pace, job.whole_bytes, links_a_rail() * rails_at_work());
}

int Line::chunks_waiting() const {
  const int enough = links_a_rail() * rails_at_work();
  std::uint64_t count = 0;
  for (auto job = jobs_.begin(); job != jobs_.end() && count < static_cast<std::uint64_t>(enough); ++job) {
    const std::uint64_t bytes =
        kind.relay ? relay_chunk : layout::chunk_bytes(job->whole_bytes, pipeline_chunk, enough);
    // An empty range is one chunk too, so that the owner can refuse it.
    count += std::max<std::uint64_t>((job->chunk.range.bytes + bytes - 1) / bytes, 1);
  }
  return static_cast<int>(std::min<std::uint64_t>(count, enough));
}

int Line::rails_at_work() const {
  return std::max(static_cast<int>(std::ranges::count(duties_, false, &peers::RailChoice::Duty::is_on_trial)),
                  1);
}

/// Two at least, so that a rail does not idle between one's chunks.
int Line::links_a_rail() const {
  return std::max((links_ + rails_at_work() - 1) / rails_at_work(), std::min(links_, 2));
}

}  // namespace peerlane::transfer
