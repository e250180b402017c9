#include "transfer/serving/client.hpp"

#include <fmt/core.h>

#include "lanes/transport.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::transfer {
namespace {

/// New links that one chunk may break, before its transfer fails.
constexpr int most_failures = 8;

constexpr std::chrono::seconds idle_link_life{10};

/// Rings are large and quickly made again. A link over a network takes round trips, so one stays. Giving a
/// relay's buffer back would wait for the whole GPU.
std::size_t links_kept(Lane lane) {
  return lane == Lane::shm ? 0 : lane == Lane::cuda_ipc ? route::thresholds::most_relay_links : 1;
}

/// The control connection usually tells why a data connection broke, and may have last notices to deliver.
void await_news(const peers::Peer& peer) {
  os::poll_until(os::Clock::now() + std::chrono::milliseconds(100), [&] { return peer.is_lost(); });
}

Line::Kind kind_of(const Leg& leg) {
  Line::Kind kind{leg.choice.lane, std::nullopt, leg.near_place, leg.far_place};
  if (leg.uses_shared_gpu_buffer())
    kind.relay = {leg.near.gpu, leg.far.gpu, leg.facts.two_gpus ? std::optional(leg.far_uuid) : std::nullopt};
  return kind;
}

void note_pace(peers::Rail& rail, std::uint64_t bytes, Seconds time) {
  constexpr double weight_of_latest = 0.3;
  rail.bytes += bytes;
  if (!rail.has_nics() || bytes < route::thresholds::shortest_chunk) return;
  const double latest = static_cast<double>(bytes) / time.count();
  const double earlier = rail.rate;
  rail.rate = earlier == 0 ? latest : earlier + weight_of_latest * (latest - earlier);
}

}  // namespace

/// Takes chunks for as long as its line has any for its rail. It takes none before it has a link, so a rail
/// that does not answer holds nothing up.
class Client::Worker {
 public:
  Worker(Client& client, SharedLine line, const Line::Worker& post)
      : client_(client), line_(std::move(line)), post_(post), rail_(*post.rail), peer_(*line_->peer) {}

  void run() {
    std::unique_lock lock(client_.mutex_);
    while (line_->has_work_for(post_) && (carrier_ || find_link(lock))) {
      if (line_->has_work_for(post_)) move_next(lock);
    }
    if (carrier_) {
      line_->note_link_gone(post_);
      if (auto* idle = idle_links()) idle->push_back(std::move(carrier_));
      client_.note_idle(line_->peer);
    }
    line_->leave(post_);
    client_.staff(line_, std::move(lock));
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Null once the peer is lost.
  std::vector<std::unique_ptr<Carrier>>* idle_links() const {
    const auto depot = client_.depots_.find(&peer_);
    return depot == client_.depots_.end() ? nullptr : &depot->second.idle[{&rail_, line_->kind.relay}];
  }

  bool find_link(Lock& lock) {
    if (auto* idle = idle_links(); idle != nullptr && !idle->empty()) {
      carrier_ = std::move(idle->back());
      idle->pop_back();
    }
    // One that has been lying idle may be as broken as those that made the rail fail.
    if (!carrier_ || carrier_->is_shut() || rail_.health() != route::RailHealth::working) {
      lock.unlock();
      const std::optional<os::Failure> failure = connect();
      lock.lock();
      if (failure) line_->note_no_link(post_, *failure);
    }
    if (!carrier_) return false;
    carrier_->while_waiting(dropping_stopped_jobs());
    line_->note_link_made(post_);
    return true;
  }

  std::optional<os::Failure> connect() {
    carrier_ = nullptr;
    try {
      auto [link, number] = client_.connect(line_->peer, rail_, dropping_stopped_jobs());
      link.while_waiting(dropping_stopped_jobs());
      carrier_ = std::make_unique<Carrier>(std::move(link), number, rail_.lane(), line_->kind.relay);
      rail_.note_working();
      return std::nullopt;
    } catch (const PeerLost&) {
      await_news(peer_);
      return os::Failure::current();
    } catch (const std::exception&) {
      return os::Failure::current();
    }
  }

  /// So that a job which has not begun is cancelled even while every worker waits for the peer.
  os::Task dropping_stopped_jobs() const {
    return [&mutex = client_.mutex_, line = line_] {
      std::vector<Line::Job> dropped_after_unlocking;
      const std::lock_guard lock(mutex);
      dropped_after_unlocking = line->take_stopped();
    };
  }

  void move_next(Lock& lock) {
    Line::Job job = line_->take(post_, carrier_->round_trip());
    const std::string detour =
        rail_.lane() != line_->kind.lane ? "not rdma: " + line_->troubles(Lane::rdma) : "";
    client_.staff(line_, std::move(lock));
    bool goes_again = false;
    job.chunk.work->attempt([&] { goes_again = !move(job, detour); });
    { const os::OrderedByPeer after_its_answer{}; }
    // Letting go of the work may complete it, which must not happen under the lock.
    if (!goes_again) job.chunk.work = nullptr;
    lock = Lock(client_.mutex_);
    line_->note_done(post_, job);
    if (!carrier_) line_->note_link_gone(post_);
    if (!goes_again) return;
    line_->put_back(std::move(job));
    client_.staff(line_, std::move(lock));
    lock = Lock(client_.mutex_);
  }

  /// False if the chunk must go again.
  bool move(Line::Job& job, const std::string& detour) {
    const Chunk& chunk = job.chunk;
    const os::Deadline start = os::Clock::now();
    try {
      if (!carrier_->exchange(chunk)) carrier_ = nullptr;
    } catch (const PeerLost& error) {
      // An old link may just have been reset, and a new one too, once.
      if (!carrier_->has_carried()) ++job.failures;
      return !recover(job, error.what(), !carrier_->has_carried() && job.failures > 1);
    } catch (const RailUnusable& error) {
      return !recover(job, error.what(), true);
    } catch (const std::exception& error) {
      chunk.work->fail(os::Failure::current());
      give_up_link(chunk, fmt::format("a put broke off in mid-chunk: {}", error.what()));
      return true;
    }
    if (chunk.work->should_stop()) return true;
    note_pace(rail_, chunk.range.bytes, os::Clock::now() - start);
    chunk.work->advance(chunk.range.bytes);
    if (!detour.empty()) chunk.work->remark({detour, true, chunk.range.bytes});
    return true;
  }

  /// Bytes of a broken put may still be on their way, and must not land on top of a later one's.
  void give_up_link(const Chunk& chunk, std::string_view cause) {
    const std::uint64_t number = std::exchange(carrier_, nullptr)->number();
    if (!chunk.leg->is_get()) {
      rail_.has_nics() ? client_.sockets_.drain(line_->peer, number) : peer_.drop(cause);
    } else {
      // Or the owner might wait on it until it gives this side up.
      peer_.send(wire::Drain{number});
    }
  }

  /// Whatever broke one link has probably broken those, and each would take as long to show it.
  void drop_idle_links() const {
    std::vector<std::unique_ptr<Carrier>> dropped;
    Lock lock(client_.mutex_);
    if (auto* idle = idle_links()) dropped.swap(*idle);
    lock.unlock();
    for (const auto& carrier : dropped) peer_.send(wire::Drain{carrier->number()});
  }

  /// True if the chunk should go again.
  bool recover(const Line::Job& job, std::string_view cause, bool is_rails_fault) {
    const Chunk& chunk = job.chunk;
    const std::string failure = fmt::format("a data connection failed: {}", cause);
    if (!rail_.has_nics()) {
      carrier_ = nullptr;
      await_news(peer_);
      peer_.drop(failure);
    }
    if (carrier_) give_up_link(chunk, failure);
    peer_.throw_if_lost();
    if (chunk.work->should_stop()) return false;
    ++rail_.failures;
    drop_idle_links();
    if (is_rails_fault) rail_.note_failure({os::Failure::Kind::other, std::string(cause)});
    if (job.failures >= most_failures) throw Error(failure);
    chunk.work->remark(
        {fmt::format("a chunk broke off on the rail {}, and went again: {}", rail_.name(), cause)});
    return true;
  }

  Client& client_;
  const SharedLine line_;
  const Line::Worker post_;
  peers::Rail& rail_;
  peers::Peer& peer_;
  std::unique_ptr<Carrier> carrier_;
};

Client::Client(const peers::Identity& self, const Options& resolved, peers::Roster& roster,
               peers::DataSockets& sockets, os::Reactor& reactor, os::ThreadPool& threads)
    : self_(self),
      sockets_(sockets),
      reactor_(reactor),
      threads_(threads),
      links_a_peer_(*resolved.threads),
      is_strict_(*resolved.strict) {
  roster.on_loss([this](const peers::SharedPeer& peer) {
    decltype(depots_)::node_type closed_after_unlocking;
    const std::lock_guard lock(mutex_);
    closed_after_unlocking = depots_.extract(peer.get());
  });
}

void Client::start(const Leg& leg, layout::Range range, const sync::SharedWork& work) {
  const Line::Kind kind = kind_of(leg);
  std::unique_lock lock(mutex_);
  leg.peer->throw_if_lost();
  SharedLine& known = depots_[leg.peer.get()].lines[kind];
  if (!known) known = std::make_shared<Line>(leg.peer, kind, links_a_peer_, !is_strict_);
  const SharedLine line = known;
  line->add({&leg, work, range});
  staff(line, std::move(lock));
}

Link Client::open_link(const peers::SharedPeer& peer, Lane lane) {
  for (peers::Rail* rail : peer->rails().all()) {
    if (rail->lane() == lane) return connect(peer, *rail, [] {}).first;
  }
  throw Unsupported("that lane does not reach the peer");
}

std::pair<Link, std::uint64_t> Client::connect(const peers::SharedPeer& peer, peers::Rail& rail,
                                               const os::Task& idle) {
  peer->throw_if_lost();
  const peers::DataSockets::Opened opened = sockets_.open(peer, rail, idle);
  const os::Deadline deadline = os::Clock::now() + self_.peer_timeout;
  const lanes::Transport::End end{true, &rail.plan.ends, self_.nics,
                                  peer->shorter_patience(self_.peer_timeout),
                                  [&] { return idle(), peer->is_lost() || os::Clock::now() >= deadline; }};
  return {Link(lanes::transport(rail.lane()).carry(opened.socket, end), peer, self_.peer_timeout),
          opened.link};
}

void Client::note_idle(const peers::SharedPeer& peer) {
  const auto depot = depots_.find(peer.get());
  if (depot != depots_.end() && !std::exchange(depot->second.idle_since, os::Clock::now()))
    reactor_.post([this, idle_peer = std::weak_ptr(peer)] { thin_out(idle_peer); });
}

void Client::thin_out(const std::weak_ptr<peers::Peer>& idle_peer) {
  const peers::SharedPeer peer = idle_peer.lock();
  std::vector<std::unique_ptr<Carrier>> closed_after_unlocking;
  const std::lock_guard lock(mutex_);
  const auto depot = depots_.find(peer.get());
  if (depot == depots_.end()) return;
  const os::Deadline due =
      *depot->second.idle_since + std::min<os::Duration>(self_.peer_timeout, idle_link_life);
  if (os::Clock::now() < due) return void(reactor_.at(due, [this, idle_peer] { thin_out(idle_peer); }));
  depot->second.idle_since.reset();
  for (auto& [kind, links] : depot->second.idle) {
    for (; links.size() > links_kept(kind.first->lane()); links.pop_back())
      closed_after_unlocking.push_back(std::move(links.back()));
  }
}

void Client::staff(const SharedLine& line, std::unique_lock<std::mutex> lock) {
  const peers::Peer& peer = *line->peer;
  std::optional<os::Failure> lack_of_threads;
  for (const Line::Worker& post : peer.is_lost() ? std::vector<Line::Worker>() : line->hire()) {
    threads_.submit([this, line, post] { Worker(*this, line, post).run(); },
                    [&](const os::Failure& cause) {
                      line->leave(post);
                      lack_of_threads = cause;
                    });
  }
  const std::vector<Line::Job> stranded = line->take_stranded();
  const std::string troubles = stranded.empty() ? "" : line->troubles();
  lock.unlock();
  for (const Line::Job& job : stranded) {
    job.chunk.work->fail(peer.loss_or(lack_of_threads.value_or(os::Failure{
        os::Failure::Kind::other,
        fmt::format("no {} link to peer {} works: {}", to_string(line->kind.lane), peer.name(), troubles)})));
  }
}

}  // namespace peerlane::transfer
