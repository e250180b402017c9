#include "peers/rails.hpp"

#include "os/log.hpp"

namespace peerlane::peers {

using namespace std::chrono_literals;
using route::RailHealth;

bool Backoff::claim() {
  if (!is_due()) return false;
  next_ = os::never;
  return true;
}

void Backoff::note_success() {
  delay_ = {};
  // So that what fails as soon as it has succeeded is not repeated without a pause.
  next_ = os::Clock::now() + 50ms;
}

void Backoff::note_failure(os::Duration longest) {
  // What has worked for a while starts afresh. What fails again soon does not, however well it began.
  if (os::Clock::now() - std::exchange(last_failure_, os::Clock::now()) > delay_ + 60s) delay_ = {};
  delay_ = std::clamp<os::Duration>(2 * delay_, 500ms, longest);
  next_ = os::Clock::now() + delay_;
}

std::string Rail::name() const { return fmt::format("{} to {}", plan.ends.near.name, plan.ends.far.name); }

RailHealth Rail::health() const {
  const std::lock_guard lock(mutex_);
  if (is_cut_) return RailHealth::resting;
  if (trouble_) return link_dials_.is_due() ? RailHealth::due : RailHealth::resting;
  return has_ever_worked_ ? RailHealth::working : RailHealth::untried;
}

os::Failure Rail::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_.value_or(os::Failure());
}

bool Rail::has_ever_worked() const {
  const std::lock_guard lock(mutex_);
  return has_ever_worked_;
}

void Rail::note_working() {
  const std::lock_guard lock(mutex_);
  if (is_cut_) return;
  if (trouble_ && has_ever_worked_)
    os::log(LogLevel::info, "the rail {} of peer {} works again", name(), peer_);
  has_ever_worked_ = true;
  trouble_.reset();
}

void Rail::note_failure(const os::Failure& cause) {
  const std::lock_guard lock(mutex_);
  // Links that fail together count once.
  if (is_cut_ || (trouble_ && !link_dials_.is_due())) return;
  link_dials_.note_failure(has_ever_worked_ ? 8s : 64s);
  report(cause);
}

void Rail::make_due() {
  const std::lock_guard lock(mutex_);
  link_dials_.make_due();
}

void Rail::cut(std::string_view cause) {
  {
    const std::lock_guard lock(mutex_);
    is_cut_ = true;
    report({os::Failure::Kind::peer_lost, std::string(cause)});
  }
  for (const os::SharedSocket& socket : sockets_.living()) socket->shut();
}

void Rail::mend() {
  is_cut_ = false;
  note_working();
}

void Rail::adopt(const os::SharedSocket& socket) {
  sockets_.add(socket);
  if (is_cut_) socket->shut();
}

void Rail::report(const os::Failure& cause) {
  const bool is_news = !std::exchange(trouble_, cause) && has_ever_worked_;
  os::log(is_news ? LogLevel::warning : LogLevel::debug,
          "the {} rail {} of peer {} is out of use for now: {}", to_string(lane()), name(), peer_,
          cause.message);
}

Rails::Rails(const std::vector<RailPlan>& plans, std::string peer) : peer_(std::move(peer)) {
  for (const RailPlan& plan : plans) add(plan);
}

std::vector<Rail*> Rails::all() {
  std::vector<Rail*> found;
  const std::lock_guard lock(mutex_);
  found.reserve(rails_.size());
  for (Rail& rail : rails_) found.push_back(&rail);
  return found;
}

template <class Wanted>
Rail* Rails::find(Wanted&& wanted) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(rails_, wanted);
  return found == rails_.end() ? nullptr : &*found;
}

Rail* Rails::tcp_rail(std::uint16_t interface) {
  return find([&](const Rail& rail) { return rail.lane() == Lane::tcp && rail.plan.interface == interface; });
}

Rail* Rails::rdma_rail(std::string_view near, std::string_view far) {
  return find([&](const Rail& rail) {
    return rail.lane() == Lane::rdma && rail.plan.ends.near.name == near && rail.plan.ends.far.name == far;
  });
}

Rail* Rails::any_tcp_rail() {
  return find([](const Rail& rail) { return rail.lane() == Lane::tcp && !rail.is_cut(); });
}

Rail& Rails::add(RailPlan plan) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(rails_, plan.ends.lane, &Rail::lane) > 0) offer_a_choice_ = true;
  ++count_;
  return rails_.emplace_back(std::move(plan), peer_);
}

void Rails::add_tallies_to(std::vector<RailTally>& tallies) {
  for (const Rail* rail : all()) {
    // The side that only serves tries none itself.
    if (!rail->has_nics() || (rail->health() == RailHealth::untried && rail->work_requests == 0)) continue;
    tallies.push_back({peer_, rail->lane(), rail->plan.ends.near.name, rail->plan.ends.far.name,
                       rail->trouble().message, rail->bytes, rail->failures, rail->work_requests});
  }
}

RailChoice::RailChoice(std::vector<Rail*> rails, const os::Place& near_memory, const os::Place& far_memory)
    : rails_(std::move(rails)) {
  for (const Rail* rail : rails_) ends_.push_back(&rail->plan.ends);
  ranking_ = route::rank_rails(ends_, near_memory, far_memory);
}

std::vector<RailChoice::Duty> RailChoice::duties() const {
  std::vector<RailHealth> health(rails_.size());
  std::ranges::transform(rails_, health.begin(), &Rail::health);
  std::vector<Duty> duties;
  for (const auto& [rail, is_on_trial] : route::choose_rails(ends_, ranking_, health))
    duties.push_back({rails_[rail], is_on_trial});
  return duties;
}

}  // namespace peerlane::peers
