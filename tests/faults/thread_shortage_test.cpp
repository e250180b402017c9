// A process at its limit of threads. Whatever needs a new one fails and says why, and all is well afterwards.

#include <pthread.h>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

/// `RLIMIT_NPROC` does not bind root, so this asks for stacks that cannot be had.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
    pthread_setattr_default_np(&impossible);
    pthread_attr_destroy(&impossible);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_{};
};

/// False if it has failed, or could not be started. Anything but a plain `Error` is thrown on.
bool gets_done(const std::function<void()>& start_and_wait) {
  try {
    start_and_wait();
    return true;
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    EXPECT_NE(std::string_view(error.what()).find("ulimit -u"), std::string_view::npos) << error.what();
    return false;
  }
}

using FaultNoThreads = WiredTest;

TEST_P(FaultNoThreads, ACopyFailsOrBringsAllItsBytes) {
  constexpr std::int64_t bytes = 3 * mib;
  const CapturedLog quiet;
  Link link(GetParam(), {bytes, 1}, {.threads = 4});
  link.fill(1);
  const Selection all = bytes_at(0, bytes);
  const View near = link.near.view(all);
  const View far = link.open(all);
  link.expect_copied(Direction::get, all, all);
  {
    const NoNewThreads shortage;
    if (gets_done([&] { link.copy(Direction::get, near, far).wait(patience); })) {
      EXPECT_TRUE(same_bytes(link.near.arena.read(), link.near_model));
    }
  }
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far)));
  EXPECT_TRUE(link.matches_models());
}

INSTANTIATE_WIRED(Host, FaultNoThreads, between_processes(host_wirings()));
INSTANTIATE_WIRED(Gpu, FaultNoThreads, between_processes(gpu_wirings()));

TEST(FaultNoThreadsForMail, AReceiveThatCannotBeDeliveredFailsBothSides) {
  const CapturedLog quiet;
  // As a listener, the receiver has had no need of a thread so far.
  FarSite sender;
  Site receiver;
  sender.fill(1);
  sender.call([](Site& site, const std::string& address) { site.kept = site.context.connect(address); },
              receiver.context.address());
  const Transfer receive = receiver.context.accept(patience).recv(receiver.view(bytes_at(0, large)));
  const NoNewThreads shortage;
  EXPECT_TRUE(sender.call([](Site& site) -> bool {
    const Transfer send = std::any_cast<Peer>(site.kept).send(site.view(bytes_at(0, large)));
    return throws<Error>([&] { send.wait(patience); }, {"at the receiver", "ulimit -u"});
  }));
  EXPECT_TRUE(throws<Error>([&] { receive.wait(patience); }, {"ulimit -u"}));
}

}  // namespace
}  // namespace peerlane::test
