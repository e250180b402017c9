#pragma once

#include "batch.hpp"
#include "network.hpp"

namespace peerlane::nccl {

/// Sends copies of messages, and needs no call from NCCL for that. NCCL fills a step again only once its send
/// is done, and has only eight, so waiting for each to arrive would cost it a round trip for every eight.
class Forwarder {
 public:
  /// Is told how the puts end, on any thread, since NCCL may never call again.
  struct Observer {
    std::function<void(const Transfer& put)> on_arrival;
    /// Only for the first.
    std::function<void(std::string_view cause)> on_failure;
  };

  Forwarder(Network& network, Observer observer) : network_(network), observer_(std::move(observer)) {}
  Forwarder(const Forwarder&) = delete;
  Forwarder& operator=(const Forwarder&) = delete;
  ~Forwarder() { drain(); }

  /// The note follows the message. Once it is copied, `source` is free. Null if there is no room for a copy.
  Porters::Ticket forward(const View& destination, const std::byte* source, const Note& note);

  /// Waits until all that it was given has arrived, or has failed.
  void drain(TimeLimit limit = {});

  bool is_idle() const { return unfinished_ == 0; }
  void throw_if_failed() const;

 private:
  struct Load {
    Batch batch;
    std::vector<Trays::Loan> trays;
  };

  void note_failure(const std::exception_ptr& failure);
  /// Once the lock is gone, this may be destroyed, unless it has unfinished messages.
  void start_if_due(std::unique_lock<std::mutex> lock);
  void finish(Load& load);

  Network& network_;
  const Observer observer_;
  /// Messages, from `forward` until they have arrived or failed.
  std::atomic<std::size_t> unfinished_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Load waiting_;
  int puts_in_flight_ = 0;
  std::exception_ptr failure_;
};

}  // namespace peerlane::nccl
