#include "lanes/rdma/connection.hpp"

#include <poll.h>
#include <sys/epoll.h>

#include <cstring>

#include "peerlane/error.hpp"

namespace peerlane::lanes::rdma {
namespace {

using Kind = verbs::Request::Kind;

/// What a write tells.
constexpr std::uint32_t slice_word = 1;
constexpr std::uint32_t credit_word = 2;

/// Half the packets, so that a sender who has used them all has a completion to wait for.
constexpr int most_unsignalled = 3;
/// Several round trips of a fabric, and about what being woken costs.
constexpr std::chrono::microseconds polling{50};

std::uint64_t address_of(const void* memory) { return reinterpret_cast<std::uint64_t>(memory); }

void watch(const os::Fd& epoll, int fd) {
  epoll_event event{EPOLLIN, {}};
  if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) os::throw_errno("epoll_ctl");
}

}  // namespace

Connection::Connection(const verbs::Port& port, const verbs::Gid& gid, os::SharedSocket lifeline)
    : port_(port),
      lifeline_(std::move(lifeline)),
      registration_(verbs::Registration::of_host(port.device->domain.get(), address_of(packets_.get()),
                                                 sizeof(Packets), verbs::Access::near_write)),
      events_(os::Fd::checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      pair_(std::in_place, port, gid) {
  watch(events_, pair_->event_fd());
  if (lifeline_) watch(events_, lifeline_->fd().get());
  for (std::uint64_t packet = 0; packet < packets_->in.size(); ++packet) expect_into(packet);
  requests_ = 0;
}

std::size_t Connection::send_some(std::span<const iovec> buffers, const os::Fd*) {
  const std::lock_guard lock(mutex_);
  if (!can_send()) poll();
  throw_if_broken();
  std::size_t sent = 0;
  for (const iovec& buffer : buffers) {
    for (std::size_t from = 0, bytes = 0; from < buffer.iov_len; from += bytes, sent += bytes) {
      if (!can_send()) return sent;
      const std::size_t turn = packets_sent_++ % send_packets;
      bytes = std::min<std::size_t>(buffer.iov_len - from, packet_bytes);
      std::memcpy(packets_->out[turn].data(), static_cast<const std::byte*>(buffer.iov_base) + from, bytes);
      post({Kind::send, address_of(&packets_->out[turn]), registration_.key().near,
            static_cast<std::uint32_t>(bytes)},
           false);
      sent_by_[turn] = pair_->posted();
    }
  }
  return sent;
}

std::size_t Connection::take_some(std::span<const iovec> buffers) {
  const std::lock_guard lock(mutex_);
  if (unread_.empty()) poll();
  return read_into(buffers);
}

std::size_t Connection::receive_some(std::span<const iovec> buffers, os::SharedFd*) {
  const std::lock_guard lock(mutex_);
  if (unread_.empty()) poll();
  if (unread_.empty()) rest();
  is_resting_ = unread_.empty();
  return read_into(buffers);
}

bool Connection::has_read_ahead() const {
  const std::lock_guard lock(mutex_);
  return !is_resting_ || !unread_.empty() || broken_;
}

template <class Ready>
bool Connection::await_locked(os::Deadline deadline, Ready&& ready) {
  const auto after = [&](void (Connection::*step)()) {
    const std::lock_guard lock(mutex_);
    (this->*step)();
    if (pair_ && ready()) return true;
    throw_if_broken();
    return false;
  };
  if (os::spin_until(std::min(deadline, os::Clock::now() + polling),
                     [&] { return after(&Connection::poll); }))
    return true;
  while (!after(&Connection::rest)) {
    if (!os::wait_for_fd(events_.get(), POLLIN, deadline)) return false;
  }
  return true;
}

bool Connection::wait(Flow flow, os::Deadline deadline) {
  return await_locked(deadline, [&] { return flow == Flow::in ? !unread_.empty() : can_send(); });
}

bool Connection::await(os::Deadline deadline, const Condition& condition) {
  return await_locked(deadline, [&] { return condition(progress_so_far()); });
}

void Connection::shut() {
  if (lifeline_) lifeline_->shut();
}

void Connection::post_chain(std::span<const verbs::Request> chain) {
  const std::lock_guard lock(mutex_);
  throw_if_broken();
  pair_->post(chain, true);
  unsignalled_ = 0;
  requests_ += chain.size();
}

void Connection::post_slice(verbs::Request write, bool signalled) {
  write.kind = Kind::write_and_tell;
  write.word = slice_word;
  const std::lock_guard lock(mutex_);
  post(write, signalled);
}

void Connection::post_credit() {
  const std::lock_guard lock(mutex_);
  post({.kind = Kind::write_and_tell, .word = credit_word}, false);
}

Connection::Progress Connection::progress() {
  const std::lock_guard lock(mutex_);
  throw_if_broken();
  return progress_so_far();
}

std::uint64_t Connection::take_request_count() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, 0);
}

void Connection::sever() {
  const std::lock_guard lock(mutex_);
  pair_.reset();
  unread_.clear();
  if (!broken_) broken_ = "the queue pair was given up";
  shut();
}

void Connection::post(verbs::Request request, bool signalled) {
  throw_if_broken();
  unsignalled_ = signalled || unsignalled_ == most_unsignalled ? 0 : unsignalled_ + 1;
  pair_->post({&request, 1}, unsignalled_ == 0);
  ++requests_;
}

void Connection::expect_into(std::uint64_t packet) {
  if (broken_) return;
  pair_->post_receive(packet, address_of(&packets_->in[packet]), packet_bytes, registration_.key().near);
  ++requests_;
}

void Connection::poll() {
  if (broken_) return;
  arrivals_.clear();
  try {
    pair_->poll(arrivals_);
  } catch (const PeerLost& error) {
    broken_ = error.what();
  }
  for (const verbs::Arrival& arrival : arrivals_) {
    if (arrival.word) ++(*arrival.word == slice_word ? slices_ : credits_);
    if (arrival.word || arrival.bytes == 0) {
      expect_into(arrival.receive);
    } else {
      unread_.push_back({arrival.receive, 0, std::min(arrival.bytes, packet_bytes)});
    }
  }
}

/// The lifeline is looked at before the last poll, so that what the other end sent before it went is read.
void Connection::rest() {
  if (broken_) return;
  pair_->arm();
  const bool is_cut = lifeline_ && lifeline_->wait(Flow::in, os::Clock::now());
  poll();
  if (is_cut && !broken_) broken_ = "the connection was closed";
}

void Connection::throw_if_broken() const {
  if (broken_) throw PeerLost(*broken_);
}

bool Connection::can_send() const {
  return pair_ && pair_->room() > 0 && pair_->completed() >= sent_by_[packets_sent_ % send_packets];
}

Connection::Progress Connection::progress_so_far() const {
  return {slices_, credits_, pair_->posted(), pair_->completed(), pair_->room()};
}

std::size_t Connection::read_into(std::span<const iovec> buffers) {
  if (unread_.empty()) throw_if_broken();
  std::size_t received = 0;
  for (const iovec& buffer : buffers) {
    for (std::size_t filled = 0, bytes = 0; filled < buffer.iov_len; filled += bytes, received += bytes) {
      if (unread_.empty()) return received;
      Unread& next = unread_.front();
      bytes = std::min<std::size_t>(buffer.iov_len - filled, next.end - next.from);
      std::memcpy(static_cast<std::byte*>(buffer.iov_base) + filled, &packets_->in[next.packet][next.from],
                  bytes);
      next.from += bytes;
      if (next.from < next.end) continue;
      const std::uint64_t emptied = next.packet;
      unread_.pop_front();
      expect_into(emptied);
    }
  }
  return received;
}

}  // namespace peerlane::lanes::rdma
