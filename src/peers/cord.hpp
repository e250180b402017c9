#pragma once

// A peer's control connection. Between machines it has several strands: a socket on each rail and two at
// least, and a queue pair where there is RDMA. Frames go on one strand and are kept until they are known to
// have come. If that one breaks, they go again on another, and the receiver drops those that it has had.
//
// Having a spare strand is also what tells a reset socket from a dead process, and a cut rail from a frozen
// process: a process takes all its strands with it.

#include <deque>
#include <mutex>

#include "os/reactor.hpp"
#include "peers/rails.hpp"
#include "wire/frame.hpp"

namespace peerlane::peers {

class Strand {
 public:
  /// Only a TCP socket between machines has a rail.
  Strand(std::shared_ptr<os::ByteStream> stream, Lane lane, Rail* rail)
      : stream_(std::move(stream)), lane_(lane), rail_(rail) {}

  /// These two are for the control thread.
  bool is_open() const { return stream_ != nullptr; }
  bool has_read_ahead() const { return stream_->has_read_ahead(); }

 private:
  friend class Cord;

  struct Outgoing {
    std::string bytes;
    os::SharedFd attached{};
    std::size_t sent = 0;
  };

  std::shared_ptr<os::ByteStream> stream_;
  Lane lane_;
  Rail* rail_;
  std::deque<Outgoing> outbox_;
  std::size_t outbox_bytes_ = 0;
  bool awaiting_room_ = false;

  // The control thread's alone.
  wire::FrameReader reader_{wire::max_frame_bytes};
  std::uint64_t next_frame_ = 0;
  std::uint64_t heard_in_round_ = 0;
};

using SharedStrand = std::shared_ptr<Strand>;

class Cord {
 public:
  Cord(os::Reactor& reactor, bool may_resume) : reactor_(reactor), may_resume_(may_resume) {}

  // Any thread may call these.

  /// Never blocks. False if too much waits already.
  bool send(std::string frame, os::SharedFd attached);
  bool is_flushed() const;
  bool runs_on_rdma() const { return runs_on_rdma_; }
  os::Deadline last_heard() const { return last_heard_; }
  /// Breaks every strand, which wakes the control thread.
  void shut();
  /// True if it has ended for good, though the control thread may still be reading what came before.
  bool has_hung_up() const;

  // The rest is for the control thread, but for attaching the first strand.

  /// `on_ready` runs whenever the strand wants attention.
  void attach(const SharedStrand& strand, os::Task on_ready);
  /// The next whole frame. One that is of no concern to the caller comes as a heartbeat. Throws `PeerLost`.
  std::optional<wire::Frame> receive(Strand& strand);
  void flush(Strand& strand);
  /// False if it was the last.
  bool sever(Strand& strand);
  void close();

  /// Sends a round of heartbeats, and gives up the strands and rails that have fallen behind the others.
  void beat(Rails& rails);

  std::size_t count(Lane lane) const;
  std::size_t count(const Rail& rail) const;

 private:
  std::vector<SharedStrand> strands() const;
  void note_heard(Strand& strand);
  void forget_up_to(std::uint64_t received);

  // These need the lock.
  void queue(Strand& strand, Strand::Outgoing outgoing);
  void write(Strand& strand);
  void send_heartbeat(Strand& strand);
  void resume_on_best();

  os::Reactor& reactor_;
  const bool may_resume_;
  std::atomic<bool> runs_on_rdma_ = false;
  std::atomic<os::Deadline> last_heard_ = os::Clock::now();

  mutable std::mutex mutex_;
  /// Frames go on the first.
  std::vector<SharedStrand> strands_;
  std::deque<std::string> kept_;
  std::size_t kept_bytes_ = 0;
  std::uint64_t first_kept_ = 0;

  // The control thread's alone.
  std::uint64_t received_ = 0;
  std::size_t unreported_bytes_ = 0;
  std::uint64_t own_round_ = 0;
  std::uint64_t peer_round_ = 0;
};

}  // namespace peerlane::peers
