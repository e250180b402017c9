#include "os/reactor.hpp"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <future>

namespace peerlane::os {
namespace {

TEST(Reactor, ReadsAllThatIsReadyBeforeATimerJudges) {
  constexpr int count = 200;
  std::vector<Fd> flags;
  int read = 0;
  std::promise<int> read_by_then;
  Reactor reactor;
  for (int i = 0; i < count; ++i) {
    const int flag = flags.emplace_back(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)).get();
    reactor.watch(flag, [flag, &read] {
      eventfd_t value = 0;
      read += ::eventfd_read(flag, &value) == 0 ? 1 : 0;
    });
  }
  // As at a thaw, all become ready and the timer due while its thread does not look.
  reactor.post([&] {
    for (const Fd& flag : flags) ::eventfd_write(flag.get(), 1);
    reactor.post([&] { read_by_then.set_value(read); });
  });
  EXPECT_EQ(read_by_then.get_future().get(), count);
}

}  // namespace
}  // namespace peerlane::os
