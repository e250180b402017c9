#pragma once

#include <deque>
#include <map>

#include "transfer/serving/carrier.hpp"

namespace peerlane::transfer {

/// The chunks that wait for one lane to one peer, and the workers that take them. Each worker has a link on
/// one rail. Transfers take turns chunk by chunk. It only keeps the books: its owner guards it, and runs the
/// workers.
class Line {
 public:
  /// What is left of a leg, or a chunk of it.
  struct Job {
    Chunk chunk;
    /// Of the range that it was first cut from.
    std::uint64_t whole_bytes = 0;
    /// How often it has broken off on a new link.
    int failures = 0;
  };

  struct Worker {
    peers::Rail* rail;
    /// It is beyond the limit, and takes only transfers that would wait for much larger ones.
    bool is_express = false;
  };

  /// What decides which rails suit a transfer, and which links.
  struct Kind {
    Lane lane;
    std::optional<RelayWish> relay;
    os::Place near_memory;
    os::Place far_memory;

    friend auto operator<=>(const Kind&, const Kind&) = default;
  };

  /// `links` is how many a transfer gets, on all its rails together.
  Line(peers::SharedPeer peer, Kind kind, int links, bool may_fall_back);

  /// For a new transfer: if every rail has failed, they are tried again at once.
  void add(const Chunk& whole);
  void put_back(Job job) { jobs_.push_front(std::move(job)); }

  /// The workers that should be started now. They are counted from here on, until they `leave`.
  std::vector<Worker> hire();
  bool has_work_for(const Worker& worker) const;
  Job take(const Worker& worker, os::Duration round_trip);
  void note_done(const Worker& worker, const Job& job);
  void leave(const Worker& worker);

  void note_link_made(const Worker& worker) { ++crews_[worker.rail].links; }
  void note_link_gone(const Worker& worker) { --crews_[worker.rail].links; }
  /// The rail takes the blame, unless others have links on it.
  void note_no_link(const Worker& worker, const os::Failure& cause);

  // What these give must be dropped without a lock.

  /// The jobs that have been cancelled or have failed.
  std::vector<Job> take_stopped();
  /// All the jobs, if there is no worker left.
  std::vector<Job> take_stranded();

  /// What is wrong with each rail of a lane that has failed.
  std::string troubles(std::optional<Lane> only = {}) const;

  const peers::SharedPeer peer;
  const Kind kind;

 private:
  struct Crew {
    int workers = 0;
    /// Those that hold no chunk.
    int free = 0;
    int links = 0;
    os::Deadline hires_from{};

    /// Those that have a link, and hold no chunk.
    int ready() const { return std::max(links - (workers - free), 0); }
  };

  std::deque<Job>::const_iterator next_to_overtake() const;
  /// Where one more worker would get the most speed. Null if no rail can use one.
  peers::Rail* least_loaded_rail(int waiting);
  void rank_rails();
  std::uint64_t chunk_bytes(const Job& job, const peers::Rail& rail, os::Duration round_trip) const;
  int chunks_waiting() const;
  int links_a_rail() const;
  int rails_at_work() const;

  const int links_;
  const bool may_fall_back_;
  /// How many the peer had when they were ranked.
  std::size_t rails_known_ = 0;
  peers::RailChoice rails_;
  std::vector<peers::RailChoice::Duty> duties_;
  std::deque<Job> jobs_;
  std::map<const peers::Rail*, Crew> crews_;
  int workers_ = 0;
  /// The chunks that workers hold, by the class of their transfers.
  std::array<int, 3> moving_{};
  bool has_express_ = false;
};

}  // namespace peerlane::transfer
