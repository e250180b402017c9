#include "lanes/shm/ring.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "os/shared_memory.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::lanes {
namespace {

/// Small enough to stay in the cache between the two copies.
constexpr std::uint64_t capacity = 512 << 10;
/// Published in steps, so that both ends copy at once.
constexpr std::uint64_t step = capacity / 4;

struct Shared {
  struct alignas(128) End {
    std::array<std::atomic<std::uint64_t>, 2> moved;  ///< In all, by `Flow`.
    std::atomic<std::uint32_t> sleeping;
  };

  std::array<End, 2> ends;
  alignas(4096) std::array<std::array<std::byte, capacity>, 2> sent_by;
};

// Peers of other releases map it too, so this is part of the protocol.
static_assert(offsetof(Shared::End, sleeping) == 16 && sizeof(Shared::End) == 128 &&
              offsetof(Shared, sent_by) == 4096 && capacity == 512 << 10);

class Rings final : public Channel, private Channel::InPlace {
 public:
  explicit Rings(os::SharedSocket socket)
      : Channel(std::move(socket)), memory_("peerlane-ring", sizeof(Shared)), end_(0) {
    memory_.commit();
    ring_bell(memory_.fd().get());
  }

  Rings(os::SharedSocket socket, const os::SharedFd& memfd)
      : Channel(std::move(socket)), memory_(memfd, sizeof(Shared)), end_(1) {}

  std::size_t move_some(Flow flow, std::span<const iovec> buffers) override {
    const auto [start, room] = window(flow);
    const std::span<std::byte> slots = all(flow).subspan(start, room);
    std::size_t count = 0;
    for (auto buffer = buffers.begin(); buffer != buffers.end() && count < slots.size(); ++buffer) {
      const std::size_t bytes = std::min(buffer->iov_len, slots.size() - count);
      flow == Flow::out ? std::memcpy(&slots[count], buffer->iov_base, bytes)
                        : std::memcpy(buffer->iov_base, &slots[count], bytes);
      count += bytes;
    }
    if (count > 0) pass(flow, count);
    return count;
  }

  bool wait(Flow flow, os::Deadline deadline) override {
    const auto ready = [&] { return available(flow) > 0; };
    if (os::spin_until(std::min(deadline, os::Clock::now() + route::thresholds::link_poll), ready))
      return true;
    for (bool has_rung = false;; has_rung = true) {
      // Said before the last look, so the other end either sees this or has been seen.
      own().sleeping = 1;
      if (ready()) break;
      // Bells alone must not keep it here.
      if ((has_rung && os::Clock::now() >= deadline) || !socket().wait(Flow::in, deadline)) return false;
      if (ready()) break;
      std::array<char, 256> bells{};
      const iovec buffer{bells.data(), bells.size()};
      socket().receive_some({&buffer, 1}, nullptr);
    }
    own().sleeping = 0;
    return true;
  }

  Channel::InPlace* in_place() override { return this; }

 private:
  std::span<std::byte> all(Flow flow) override {
    return shared().sent_by[flow == Flow::out ? end_ : 1 - end_];
  }

  layout::Range window(Flow flow) override {
    const std::uint64_t start = moved_[index(flow)] % capacity;
    return {start, std::min({available(flow), step, capacity - start})};
  }

  void pass(Flow flow, std::size_t bytes) override {
    own().moved[index(flow)] = moved_[index(flow)] += bytes;
    if (other().sleeping != 0 && other().sleeping.exchange(0) != 0) ring_bell(nullptr);
  }

  static std::size_t index(Flow flow) { return static_cast<std::size_t>(flow); }
  Shared& shared() const { return *reinterpret_cast<Shared*>(memory_.data()); }
  Shared::End& own() const { return shared().ends[end_]; }
  Shared::End& other() const { return shared().ends[1 - end_]; }

  /// The other end may write any number here. Believing it would read one lap again and again, as a frame
  /// of any size.
  std::uint64_t available(Flow flow) const {
    const std::uint64_t bytes = flow == Flow::in
                                    ? other().moved[index(Flow::out)] - moved_[index(Flow::in)]
                                    : capacity - (moved_[index(Flow::out)] - other().moved[index(Flow::in)]);
    if (bytes > capacity) throw PeerLost("the shared ring has been damaged");
    return bytes;
  }

  void ring_bell(const os::Fd* attached) {
    char bell = 0;
    const iovec buffer{&bell, 1};
    socket().send_some({&buffer, 1}, attached);
  }

  os::SharedMemory memory_;
  std::size_t end_;
  std::array<std::uint64_t, 2> moved_{};
};

}  // namespace

std::unique_ptr<Channel> create_rings(os::SharedSocket socket) {
  return std::make_unique<Rings>(std::move(socket));
}

std::unique_ptr<Channel> join_rings(os::SharedSocket socket) {
  char bell = 0;
  const iovec buffer{&bell, 1};
  os::SharedFd memfd;
  socket->receive_some({&buffer, 1}, &memfd);
  return std::make_unique<Rings>(std::move(socket), memfd);
}

}  // namespace peerlane::lanes
