#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "os/connected_socket.hpp"
#include "os/socket.hpp"
#include "peerlane/stats.hpp"
#include "route/rails.hpp"
#include "sync/weak_list.hpp"

namespace peerlane::peers {

/// When to try again. Its owner guards it.
class Backoff {
 public:
  bool is_due() const { return os::Clock::now() >= next_; }
  /// If it is due, it is not again until the try has ended.
  bool claim();
  void note_success();
  void note_failure(os::Duration longest);
  void make_due() { next_ = {}; }

 private:
  os::Deadline next_{};
  os::Duration delay_{};
  os::Deadline last_failure_{};
};

/// A rail, and how its sockets are dialled.
struct RailPlan {
  route::Rail ends;
  /// Its number among the listener's.
  std::uint16_t interface = 0;
  /// Only the dialler has these.
  std::vector<os::Endpoint> endpoints{};
  std::string source{};
};

/// One way for bulk data to a peer, and how it has fared. Any thread may use it.
class Rail {
 public:
  Rail(RailPlan planned, std::string peer) : plan(std::move(planned)), peer_(std::move(peer)) {}

  Lane lane() const { return plan.ends.lane; }
  /// The lanes within a machine have one rail each, only so that all links are alike.
  bool has_nics() const { return lane() == Lane::tcp || lane() == Lane::rdma; }
  /// Such as "eth0 to eth1".
  std::string name() const;

  route::RailHealth health() const;
  /// Why it is not working.
  os::Failure trouble() const;
  bool has_ever_worked() const;

  // What links have found.
  void note_working();
  void note_failure(const os::Failure& cause);
  void make_due();

  // What the control connection has found, on a TCP rail between machines.
  bool is_cut() const { return is_cut_; }
  /// Shuts its sockets, so that nobody waits on them.
  void cut(std::string_view cause);
  void mend();
  void adopt(const os::SharedSocket& socket);

  const RailPlan plan;

  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> failures = 0;
  std::atomic<std::uint64_t> work_requests = 0;
  /// Of one link, in bytes a second. 0 until it has been measured.
  std::atomic<double> rate = 0;

  // The control thread's alone.
  std::uint64_t heard_in_round = 0;
  Backoff strand_dials;

 private:
  void report(const os::Failure& cause);

  const std::string peer_;
  std::atomic<bool> is_cut_ = false;
  sync::WeakList<os::Socket> sockets_;

  mutable std::mutex mutex_;
  std::optional<os::Failure> trouble_;
  bool has_ever_worked_ = false;
  Backoff link_dials_;
};

/// A peer's rails. They last as long as it does.
class Rails {
 public:
  Rails(const std::vector<RailPlan>& plans, std::string peer);

  std::vector<Rail*> all();
  std::size_t count() const { return count_; }
  /// True if a lane has several, so that it matters where the memory is.
  bool offer_a_choice() const { return offer_a_choice_; }

  /// Null if there is none.
  Rail* tcp_rail(std::uint16_t interface);
  Rail* rdma_rail(std::string_view near, std::string_view far);
  /// For the socket of an `rdma` link. Null if all are cut.
  Rail* any_tcp_rail();

  Rail& add(RailPlan plan);

  void add_tallies_to(std::vector<RailTally>& tallies);

  /// The control thread's alone.
  Backoff rdma_strand_dials;

 private:
  template <class Wanted>
  Rail* find(Wanted&& wanted);

  const std::string peer_;
  std::atomic<std::size_t> count_ = 0;
  std::atomic<bool> offer_a_choice_ = false;
  std::mutex mutex_;
  std::deque<Rail> rails_;
};

/// Some rails in their order for one transfer, from which those to use are chosen as they fail and recover.
class RailChoice {
 public:
  struct Duty {
    Rail* rail;
    bool is_on_trial;
  };

  RailChoice() = default;
  RailChoice(std::vector<Rail*> rails, const os::Place& near_memory, const os::Place& far_memory);

  const std::vector<Rail*>& rails() const { return rails_; }
  std::vector<Duty> duties() const;

 private:
  std::vector<Rail*> rails_;
  std::vector<const route::Rail*> ends_;
  std::vector<route::RankedRail> ranking_;
};

}  // namespace peerlane::peers
