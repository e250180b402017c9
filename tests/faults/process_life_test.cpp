// Exits, signals, threads, and objects that go in any order.

#include <pthread.h>

#include <csignal>
#include <future>
#include <random>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize arena_size{4 * mib, 1};
const Selection block = bytes_at(0, 2 * mib);

/// Counts a signal, which interrupts system calls for as long as this lives.
class CountedSignal {
 public:
  explicit CountedSignal(int number) : number_(number) {
    count = 0;
    struct sigaction counting {};
    counting.sa_handler = [](int) { ++count; };
    sigaction(number, &counting, &earlier_);
  }
  CountedSignal(const CountedSignal&) = delete;
  CountedSignal& operator=(const CountedSignal&) = delete;
  ~CountedSignal() { sigaction(number_, &earlier_, nullptr); }

  static inline std::atomic<int> count;

 private:
  int number_;
  struct sigaction earlier_ {};
};

using FaultLife = WiredTest;

TEST_P(FaultLife, SignalsInterruptNoCall) {
  Link link(GetParam(), arena_size);
  link.fill(1);
  const CountedSignal interruptions(SIGUSR1);
  const std::jthread pest([victim = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(50us)) pthread_kill(victim, SIGUSR1);
  });
  // The bytes are fetched, wiped over there, and put back.
  for (int round = 0; round < 4 || round % 2 == 1 || CountedSignal::count < 100; ++round) {
    const Direction direction = directions.at(round % 2);
    if (direction == Direction::put) link.far.fill(0);
    Context context(link.wiring.narrow());
    const View far = context.open(link.far.share(block), patience);
    const View near = link.near.arena.register_with(context, block);
    ASSERT_TRUE(succeeds(direction == Direction::get ? context.copy(near, far) : context.copy(far, near)));

    EXPECT_FALSE(context.next_event(2ms));
    far.peer()->flush(patience);
  }
  const Bytes returned = link.far.read();
  EXPECT_TRUE(same_bytes(std::span(returned).first(2 * mib), std::span(link.far_model).first(2 * mib)));
}

TEST_P(FaultLife, ObjectsMayGoInAnyOrder) {
  std::mt19937 random(1);
  Link link(GetParam(), arena_size);
  const std::string token = link.far.share(block);
  for (int round = 0; round < 20; ++round) {
    auto context = std::make_shared<Context>(link.wiring.narrow());
    std::vector<std::any> objects{context};
    const std::weak_ptr<void> memory = [&] {
      const auto bytes = std::make_shared<Bytes>(2 * mib);
      const Region region =
          context->register_memory(Tensor{.data = bytes->data(), .shape = {2 * mib}, .owner = bytes});
      const View far = context->open(token, patience);
      const Signal signal = context->signal();
      const auto plan = std::make_shared<Plan>(context->plan(region, far));
      region.share();
      const Transfer running = plan->start();
      objects.insert(objects.end(), {region, far, signal, plan, running, *far.peer(), signal.when(1),
                                     plan->start({.after = After{running, signal.when(2)}}),
                                     far.peer()->recv(region.slice(0, 0, 8))});
      return std::weak_ptr(bytes);
    }();
    context = nullptr;
    const CapturedLog of_the_cancelled;
    std::ranges::shuffle(objects, random);
    while (!objects.empty()) objects.pop_back();
    EXPECT_TRUE(eventually([&] { return memory.expired(); })) << "round " << round;
  }
}

TEST_P(FaultLife, AnyThreadMayCallWhileAnotherCloses) {
  Link link(GetParam(), arena_size);
  const std::string token = link.far.share(block);
  const CapturedLog of_the_cancelled;
  for (int round = 0; round < 5; ++round) {
    Context context(link.wiring.narrow());
    const View far = context.open(token, patience);
    const View near = link.near.arena.register_with(context, bytes_at(0, 4 * mib));
    const auto part = [&](const View& view, int index) {
      return view.slice(0, index * 100 * kib, (index + 1) * 100 * kib);
    };
    const Signal signal = context.signal();
    const std::vector<std::function<void()>> calls{
        [&] { context.copy(part(near, 0), part(far, 0)).wait(patience); },
        [&] { context.copy(part(far, 1), part(near, 1), {.notice = "n"}).cancel(patience); },
        [&] { context.revoke(part(near, 2).share()); },
        [&] { context.open(token, patience); },
        [&] { far.peer()->recv(part(near, 3)).cancel(patience); },
        [&] { far.peer()->flush(patience); },
        [&] { signal.post().wait(patience); },
        [&] { context.allocate({1000}, DType::uint8).close(); },
        [&] { context.stats(), context.next_event(1ms); }};
    std::atomic<std::size_t> running = 0;
    std::vector<std::future<std::string>> ends;
    ends.reserve(calls.size());
    for (const auto& call : calls) {
      ends.push_back(std::async(std::launch::async, [&]() -> std::string {
        try {
          for (call(), ++running;; std::this_thread::yield()) call();
        } catch (const Timeout&) {
          return "a call hung";
        } catch (const Error&) {
          return "";
        }
      }));
    }
    EXPECT_TRUE(eventually([&] { return running == calls.size(); }));
    context.close(patience);
    for (auto& end : ends) EXPECT_EQ(end.get(), "");
  }
}

INSTANTIATE_WIRED(Host, FaultLife, host_wirings());

using FaultExit = WiredTest;

TEST_P(FaultExit, WithTransfersInFlightIsCleanAndFreesThePeer) {
  const Wiring wiring = GetParam();
  Site owner(wiring.far, wiring.narrow(), arena_size);
  const std::string token = owner.view(block).share({.writable = true});
  // It ends with its context open and busy, and ~Process expects a status of 0.
  Process().call(
      [](const std::string& shared, Memory memory, const Options& options) {
        static auto* const site = new Site(memory, options, arena_size);
        const View far = site->context.open(shared, patience);
        After earlier;
        for (int i = 0; i < 2000; ++i)
          earlier = {site->context.copy(far, site->view(block), {.after = earlier})};
        far.peer()->recv(site->view(bytes_at(3 * mib, 8)));
      },
      token, wiring.near, wiring.narrow());
  EXPECT_EQ(owner.context.next_event(patience).value().kind, Event::Kind::lost);
  EXPECT_TRUE(owner.context.revoke(token, patience));
}

TEST_P(FaultExit, OfAPeerRaisesNoSigpipe) {
  const CountedSignal broken_pipes(SIGPIPE);
  Link link(GetParam(), arena_size);
  const View far = link.open(block);
  const View near = link.near.view(block);
  ASSERT_TRUE(succeeds(link.copy(Direction::put, near, far)));
  const CapturedLog of_the_failed;
  const std::jthread killer([&] { link.far.process().kill(); });
  while (far.peer()->connected()) {
    far.peer()->notify("still there?");
    link.copy(Direction::put, near, far).cancel(patience);
  }
  EXPECT_EQ(CountedSignal::count, 0);
}

INSTANTIATE_WIRED(Host, FaultExit,
                  (std::vector<Wiring>{
                      {Path::shm, Memory::pageable, Memory::allocated}, {Path::shm}, {Path::network}}));

INSTANTIATE_WIRED(Gpu, FaultExit,
                  (std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                       {Path::network, Memory::gpu, Memory::gpu}}));

TEST(FaultCallback, MayDropItsContextButNotCloseIt) {
  Context other;
  auto context = std::make_shared<Context>();
  const Signal signal = context->signal();
  const Signal far = other.open(signal.share(), patience);
  std::promise<bool> was_refused;
  // The control thread raises the signal.
  signal.when(1).on_done([&was_refused, held = std::move(context)]() mutable {
    const bool refused = throws<Error>([&] { held->close(); }, {"callback"});
    held = nullptr;
    was_refused.set_value(refused);
  });
  far.post();
  EXPECT_TRUE(was_refused.get_future().get());
  EXPECT_EQ(other.next_event(patience).value().kind, Event::Kind::lost);
}

}  // namespace
}  // namespace peerlane::test
