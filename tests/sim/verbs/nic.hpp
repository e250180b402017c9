#pragma once

// Everything that the verbs know in this process, under one lock; the thread that does the devices' work; and
// the gate that every call passes.

#include <poll.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "device.hpp"
#include "directory.hpp"
#include "queue_pair.hpp"
#include "region.hpp"
#include "responder.hpp"

namespace peerlane::sim::verbs {

/// Lets a waiter in even while the NIC's thread takes it again and again.
class FairLock {
 public:
  void lock() {
    const std::scoped_lock next_in_line(queue_);
    inner_.lock();
  }
  void unlock() { inner_.unlock(); }

 private:
  std::mutex queue_;
  std::mutex inner_;
};

class Nic {
 public:
  Nic();

  /// The first use starts the thread.
  const Directory& directory();
  QueuePair& add_queue_pair(ibv_pd* domain, const ibv_qp_init_attr& wanted);
  /// Nothing that has been sent to the queue pair will land.
  void abandon(const QueuePair& queue_pair);

  /// Has the thread take a turn.
  void wake();
  /// Does what can be done now. Gives the time at which the next turn is due, if no socket is ready sooner.
  Time take_turn();
  [[nodiscard]] std::uint64_t held_bytes();

  FairLock lock;
  std::deque<Device> devices = devices_from_environment();
  std::uint64_t memlock = memlock_from_environment();
  std::uint64_t contexts = 0;
  Regions regions;
  std::map<std::uint32_t, QueuePair> queue_pairs;

 private:
  [[noreturn]] void run();
  /// False if it has to be tried again later.
  bool accept_connections();
  /// The requesters' sockets, and then the responders'.
  [[nodiscard]] std::vector<pollfd> interests();

  std::optional<Directory> directory_;
  Descriptor doorbell_;
  bool rung_ = false;
  bool may_accept_ = true;
  std::uint32_t numbers_used_ = 0;
  std::list<Responder> responders_;
};

Nic& nic();

/// Runs the body of an entry point under the lock. Gives zero or the refusal, which errno then has too.
int call(const std::function<void()>& body);

/// The same, for an entry point that gives an object or null.
template <class Body>
auto* create(const Body& body) {
  decltype(body()) object = nullptr;
  call([&] { object = body(); });
  return object;
}

// The entry points that verbs.h reaches through a context.
int poll_cq(ibv_cq* queue, int capacity, ibv_wc* reports);
int req_notify_cq(ibv_cq* queue, int solicited_only);
int post_send(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused);
int post_recv(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused);

}  // namespace peerlane::sim::verbs
