#include "nic.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <system_error>
#include <thread>

namespace peerlane::sim::verbs {
namespace {

// A child has neither the thread nor, perhaps, a lock that anyone will release.
std::atomic<bool> forked = false;

/// A thread that is started while this lives takes none of the process's signals.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

int milliseconds_until(Time time) {
  if (time == never) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(time - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
}

}  // namespace

Nic::Nic() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

const Directory& Nic::directory() {
  if (!directory_) {
    doorbell_ = Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    Directory directory;
    const SignalsBlocked blocked;
    std::thread([this] { run(); }).detach();
    directory_ = std::move(directory);
  }
  return *directory_;
}

QueuePair& Nic::add_queue_pair(ibv_pd* domain, const ibv_qp_init_attr& wanted) {
  require(queue_pairs.size() < max_queue_pairs, ENOMEM);
  while (true) {
    const std::uint32_t number = directory().first_number() + numbers_used_++ % max_queue_pairs;
    const auto [entry, added] = queue_pairs.try_emplace(number, domain, wanted, number);
    if (added) return entry->second;
  }
}

void Nic::abandon(const QueuePair& queue_pair) {
  for (Responder& responder : responders_) responder.abandon(queue_pair);
  wake();
}

void Nic::wake() {
  if (directory_ && !std::exchange(rung_, true)) eventfd_write(doorbell_.get(), 1);
}

bool Nic::accept_connections() {
  while (true) {
    Descriptor socket(accept4(directory_->listener(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket.get() < 0) return errno == EAGAIN;
    responders_.emplace_back(std::move(socket));
  }
}

std::vector<pollfd> Nic::interests() {
  std::vector<pollfd> sockets;
  sockets.reserve(queue_pairs.size() + responders_.size());
  for (auto& [number, queue_pair] : queue_pairs) sockets.push_back(queue_pair.requester->wire().interest());
  for (Responder& responder : responders_) sockets.push_back(responder.wire().interest());
  return sockets;
}

Time Nic::take_turn() {
  if (!directory_) return never;
  may_accept_ = accept_connections();
  Time next = may_accept_ ? never : Clock::now() + std::chrono::milliseconds(10);

  const auto cut_before = std::ranges::count_if(devices, &Device::is_cut);
  std::vector<pollfd> sockets = interests();
  ::poll(sockets.data(), sockets.size(), 0);
  auto socket = sockets.begin();
  for (auto& [number, queue_pair] : queue_pairs) {
    if (socket++->revents != 0) queue_pair.requester->wire().exchange();
    next = std::min(next, queue_pair.requester->advance());
  }
  for (Responder& responder : responders_) {
    if (socket++->revents != 0) responder.exchange();
    next = std::min(next, responder.advance());
  }
  // A port that was cut in this turn may have started the clock of one that had had its own turn.
  if (std::ranges::count_if(devices, &Device::is_cut) != cut_before) next = Clock::now();
  responders_.remove_if(std::mem_fn(&Responder::is_finished));
  return next;
}

void Nic::run() {
  pthread_setname_np(pthread_self(), "simulated-nic");
  while (true) {
    std::unique_lock locked(lock);
    eventfd_t ignored = 0;
    if (std::exchange(rung_, false)) eventfd_read(doorbell_.get(), &ignored);
    const Time next = take_turn();
    std::vector<pollfd> watched = interests();
    watched.push_back({doorbell_.get(), POLLIN, 0});
    if (may_accept_) watched.push_back({directory_->listener(), POLLIN, 0});
    locked.unlock();
    ::poll(watched.data(), watched.size(), milliseconds_until(next));
  }
}

std::uint64_t Nic::held_bytes() {
  std::uint64_t bytes = 0;
  for (auto& [number, queue_pair] : queue_pairs) {
    if (!queue_pair.device().delayed) continue;
    for (const Packet& packet : queue_pair.requester->wire().inbox) bytes += packet.payload().size();
  }
  for (const Responder& responder : responders_) bytes += responder.held_bytes();
  return bytes;
}

Nic& nic() {
  static auto* const instance = new Nic;  // Never destroyed: its thread runs until the process ends.
  return *instance;
}

int call(const std::function<void()>& body) {
  if (forked) return errno = EIO;
  try {
    const std::scoped_lock locked(nic().lock);
    body();
    return 0;
  } catch (const Refusal& refusal) {
    return errno = refusal.error;
  } catch (const std::bad_alloc&) {
    return errno = ENOMEM;
  } catch (const std::system_error& error) {
    return errno = error.code().value();
  }
}

}  // namespace peerlane::sim::verbs
