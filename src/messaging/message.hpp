#pragma once

#include "os/trace.hpp"
#include "shares/opener.hpp"
#include "shares/shelf.hpp"
#include "transfer/stream_order.hpp"

namespace peerlane::messaging {

/// The parts of a context that messages use.
struct Services {
  transfer::Engine& engine;
  transfer::StreamOrder& streams;
  shares::Shelf& shelf;
  shares::Opener& opener;
  /// For what the control thread must not do.
  os::ThreadPool& threads;
};

/// A send or a receive, as it was asked for.
struct Posting {
  peers::SharedPeer peer;
  std::shared_ptr<const shares::View> view;
  std::int64_t tag = 0;
  route::SmLimit sms{};
  /// Of a send on a stream.
  std::shared_ptr<const std::atomic<bool>> has_receive_behind{};

  std::uint64_t bytes() const { return view->selection().nbytes(); }
};

/// Where a near view's bytes begin, if they are one run.
std::optional<layout::Address> single_run(const shares::View& view);
/// Those bytes, if they are in host memory.
std::optional<std::span<char>> in_place(const shares::View& view);

/// What keeps a context, and a message's memory, from being closed under it.
struct Passes {
  sync::Turnstile::Pass in_flight;
  sync::Turnstile::Pass use;

  /// Throws if either is closed already.
  static Passes take(transfer::Traffic& traffic, const shares::View& view) {
    return {traffic.enter(), view.region()->use()};
  }
};

/// The lane by which envelopes reach a peer, and so small messages.
Lane letter_lane(const peers::Peer& peer);
bool has_envelope_ring(Lane lane);

/// How a small message went.
transfer::Status::Summary letter_summary(Lane lane, std::uint64_t bytes);
transfer::Status::Summary letter_summary(const peers::Peer& peer, std::uint64_t bytes);
transfer::SharedStatus finished_letter(Lane lane, std::uint64_t bytes);

/// A view of bytes in host memory, which it keeps alive.
shares::View view_of(const std::shared_ptr<std::string>& bytes);

/// A send or a receive in flight. Like a `Run`, it is done when the last who holds it lets go; so never let
/// go under a lock.
class Message {
 public:
  Message(Posting asked, transfer::SharedStatus status, transfer::Traffic& traffic)
      : Message(Passes::take(traffic, *asked.view), std::move(asked), std::move(status), traffic) {}
  Message(Passes passes, Posting&& asked, transfer::SharedStatus status, transfer::Traffic& traffic);
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  const Posting& posting() const { return posting_; }
  const transfer::SharedStatus& status() const { return status_; }

  void fail(const os::Failure& failure) { traffic_.fail(*status_, failure); }
  void note_wait(transfer::Awaited::Kind kind) const {
    status_->note_wait({kind, static_cast<std::uint64_t>(posting_.tag), posting_.peer});
  }

  /// Shows it to a profiler, until it is done.
  void trace_as(std::string_view verb);

  std::optional<os::Failure> cause_to_stop() const;
  /// True if it has failed, or was asked to stop and so fails now.
  bool fail_if_stopped();

  /// For a transfer that does part of the work.
  transfer::Errand part(std::function<void(transfer::Status&)> last_step) const;

  /// The stream waits until this is let go.
  streams::SharedPassage passage;
  /// False if a part is in the statistics in its place.
  bool counts = true;

 protected:
  ~Message();

 private:
  sync::Turnstile::Pass in_flight_;  // First, so that the context outlives all the rest.
  transfer::Traffic& traffic_;
  Posting posting_;
  sync::Turnstile::Pass use_;
  transfer::SharedStatus status_;
  std::optional<os::TraceRange> trace_;
};

}  // namespace peerlane::messaging
