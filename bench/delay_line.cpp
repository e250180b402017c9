// A long link for kernels without netem: joins two new TUN devices, and holds each packet for a while.
//
//   delay_line DEVICE DEVICE MILLISECONDS      the delay is each way
//
// It prints a line once the devices exist. They may then be moved to other network namespaces, and go when it
// is killed.

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "os/fd.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using peerlane::os::Fd;

constexpr std::size_t largest_packet = 65536;

Fd make_device(const std::string& name) {
  Fd device = Fd::checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "opening /dev/net/tun");
  ifreq request{};
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (ioctl(device.get(), TUNSETIFF, &request) != 0) peerlane::os::throw_errno("making a TUN device");
  return device;
}

/// One direction. It needs no limit, since TCP's windows bound what is under way.
class DelayLine {
 public:
  DelayLine(const Fd& from, const Fd& to, Clock::duration delay) : from_(from), to_(to), delay_(delay) {}

  [[noreturn]] void run() {
    while (true) {
      const bool has_taken = take_one();
      const bool has_delivered = deliver_one();
      if (!has_taken && !has_delivered) sleep();
    }
  }

 private:
  struct Packet {
    Clock::time_point due;
    std::vector<char> bytes;
  };

  bool take_one() {
    const ssize_t size = read(from_.get(), arriving_.data(), arriving_.size());
    if (size <= 0) return false;
    held_.push_back({Clock::now() + delay_, {arriving_.begin(), arriving_.begin() + size}});
    return true;
  }

  bool deliver_one() {
    if (held_.empty() || held_.front().due > Clock::now()) return false;
    // A device that is down refuses the packet, which is then lost as on a cable.
    [[maybe_unused]] const ssize_t written =
        write(to_.get(), held_.front().bytes.data(), held_.front().bytes.size());
    held_.pop_front();
    return true;
  }

  void sleep() const {
    const std::chrono::nanoseconds left = held_.empty()
                                              ? std::chrono::seconds(1)
                                              : std::max(held_.front().due - Clock::now(), Clock::duration());
    const timespec limit{left.count() / std::nano::den, left.count() % std::nano::den};
    pollfd readable{from_.get(), POLLIN, 0};
    ppoll(&readable, 1, &limit, nullptr);
    // The device has gone with its namespace.
    if ((readable.revents & POLLERR) != 0) std::_Exit(0);
  }

  const Fd& from_;
  const Fd& to_;
  Clock::duration delay_;
  std::vector<char> arriving_ = std::vector<char>(largest_packet);
  std::deque<Packet> held_;
};

Clock::duration parse_delay(const char* text) {
  char* end = nullptr;
  const std::chrono::duration<double, std::milli> delay(std::strtod(text, &end));
  if (end == text || *end != '\0' || !(delay.count() >= 0 && delay.count() <= 10'000))
    throw std::invalid_argument("the delay must be from 0 to 10000 milliseconds");
  return std::chrono::duration_cast<Clock::duration>(delay);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: delay_line DEVICE DEVICE MILLISECONDS");
  const Clock::duration delay = parse_delay(argv[3]);
  const Fd a = make_device(argv[1]);
  const Fd b = make_device(argv[2]);
  std::puts("ready");
  std::fflush(stdout);
  const std::jthread back([&] { DelayLine(b, a, delay).run(); });
  DelayLine(a, b, delay).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "delay_line: %s\n", error.what());
  return 1;
}
