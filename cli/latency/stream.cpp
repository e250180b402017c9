#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <random>

#include "bench/gpu.hpp"
#include "bench/pattern.hpp"
#include "cuda/gpu.hpp"
#include "latency/latency.hpp"
#include "peerlane/context.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

using cuda::check;
using cuda::driver;

/// Round trips in one sample. They must fit behind a waiting stream, which takes about 1,000 operations.
constexpr int rounds = 32;
constexpr int warm_up_samples = 2;
constexpr Seconds patience{20};

cuda::Address address_of(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

void queue_write(cuda::StreamHandle stream, const void* flag, std::uint64_t value) {
  check(driver().cuStreamWriteValue64_v2(stream, address_of(flag), value, 0), "queueing a write");
}

void queue_wait(cuda::StreamHandle stream, const void* flag, std::uint64_t value) {
  check(driver().cuStreamWaitValue64_v2(stream, address_of(flag), value, 0), "queueing a wait");
}

/// One end. Each round has a slot of its own, and passes on what the last one brought, so a message that
/// leaves too early spoils all that follow.
struct End {
  End(const Gpu& gpu, const PingPong& ping_pong, int slot_count)
      : bytes(ping_pong.bytes),
        memory(gpu.allocate(slot_count * bytes)),
        flag(gpu.allocate(sizeof(std::uint64_t))),
        context({.lanes = ping_pong.lane ? std::optional(std::vector{*ping_pong.lane}) : std::nullopt}) {
    const std::uint64_t zero = 0;
    gpu.copy(flag.get(), &zero, sizeof zero);
    const View all = context.register_memory(memory.get(), slot_count * bytes).reshape({slot_count, -1});
    for (int index = 0; index < slot_count; ++index) slots.push_back(all.select(0, index));
  }

  std::byte* slot(int index) const { return static_cast<std::byte*>(memory.get()) + index * bytes; }
  MessageOptions on_stream() const { return {.stream = CudaStream{stream.get()}}; }

  std::uint64_t bytes;
  std::shared_ptr<void> memory;
  /// Counts the messages that have come without the library.
  std::shared_ptr<void> flag;
  cuda::Stream stream = cuda::make_stream();
  Context context;
  std::vector<View> slots;
};

/// Holds a stream while it is filled, and then times it by flags in pinned memory.
class Stopwatch {
 public:
  explicit Stopwatch(const Gpu& gpu)
      : memory_(gpu.allocate_pinned(sizeof(Flags))), flags_(*new (memory_.get()) Flags) {}

  Seconds time(cuda::StreamHandle stream, const std::function<void()>& fill) {
    const std::uint64_t run = ++runs_;
    // This thread releases the stream even if `fill` throws, or blocks on it.
    std::future<bool> in_time;
    std::promise<void> filled;
    in_time = std::async(std::launch::async, [&, future = filled.get_future()] {
      const bool ready = future.wait_for(patience) == std::future_status::ready;
      flags_.released = run;
      return ready;
    });
    queue_wait(stream, &flags_.released, run);
    queue_write(stream, &flags_.started, run);
    fill();
    queue_write(stream, &flags_.finished, run);

    flags_.released = run;
    spin_until(flags_.started, run);
    const Seconds time = time_of([&] { spin_until(flags_.finished, run); });
    filled.set_value();
    if (!in_time.get()) throw Error("a call blocked on the stream that was being filled");
    return time;
  }

 private:
  struct Flags {
    alignas(128) std::atomic<std::uint64_t> released = 0;
    alignas(128) std::atomic<std::uint64_t> started = 0;
    alignas(128) std::atomic<std::uint64_t> finished = 0;
  };

  static void spin_until(const std::atomic<std::uint64_t>& flag, std::uint64_t value) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (flag < value) {
      if (std::chrono::steady_clock::now() > deadline) throw Timeout("the streams stand still");
    }
  }

  std::shared_ptr<void> memory_;
  Flags& flags_;
  std::uint64_t runs_ = 0;
};

enum class Means { peerlane, bare };
enum class Clock { from_the_call, on_the_gpu };

class StreamPingPong {
 public:
  StreamPingPong(const PingPong& ping_pong, int gpu)
      : gpu_(gpu),
        current_(gpu),
        stopwatch_(gpu_),
        first_(gpu_, ping_pong, rounds + 1),
        second_(gpu_, ping_pong, rounds),
        to_second_(first_.context.connect(second_.context.address(), {.timeout = patience})),
        to_first_(second_.context.accept(patience)) {}

  /// The mean one-way time of `rounds` round trips, on new bytes, which it verifies.
  Seconds sample(Means means, Clock clock) {
    const Pattern pattern(random_(), 0);
    std::vector<std::byte> message(first_.bytes);
    pattern.write(0, message);
    gpu_.copy(first_.slot(0), message.data(), message.size());

    const auto queue = [&] {
      for (int round = 0; round < rounds; ++round)
        means == Means::bare ? queue_bare(round) : queue_messages(round);
    };
    const Seconds time =
        clock == Clock::on_the_gpu ? stopwatch_.time(first_.stream.get(), queue) : time_of([&] {
          queue();
          finish();
        });
    finish();

    if (!transfers_.empty()) route_ = transfers_.back().route();
    transfers_.clear();
    gpu_.copy(message.data(), first_.slot(rounds), message.size());
    if (!pattern.matches(0, message)) throw Error("the message came back with wrong bytes");
    return time / (2 * rounds);
  }

  const Route& route() const { return route_; }

 private:
  void queue_messages(int round) {
    transfers_.push_back(to_second_.send(first_.slots[round], first_.on_stream()));
    transfers_.push_back(to_first_.recv(second_.slots[round], second_.on_stream()));
    transfers_.push_back(to_first_.send(second_.slots[round], second_.on_stream()));
    transfers_.push_back(to_second_.recv(first_.slots[round + 1], first_.on_stream()));
  }

  void queue_bare(int round) {
    const auto pass = [number = ++bare_rounds_](const End& from, int from_slot, const End& to, int to_slot) {
      check(driver().cuMemcpyAsync(address_of(to.slot(to_slot)), address_of(from.slot(from_slot)), from.bytes,
                                   from.stream.get()),
            "queueing a copy");
      queue_write(from.stream.get(), to.flag.get(), number);
      queue_wait(to.stream.get(), to.flag.get(), number);
    };
    pass(first_, round, second_, round);
    pass(second_, round, first_, round + 1);
  }

  void finish() const {
    for (const Transfer& transfer : transfers_) transfer.wait(patience);
    check(driver().cuStreamSynchronize(first_.stream.get()), "waiting for a stream");
    check(driver().cuStreamSynchronize(second_.stream.get()), "waiting for a stream");
  }

  Gpu gpu_;
  /// Throughout, as in an application, so that the bare calls pay for no switch.
  cuda::OnGpu current_;
  Stopwatch stopwatch_;
  End first_;
  End second_;
  Peer to_second_;
  Peer to_first_;
  std::vector<Transfer> transfers_;
  Route route_;
  std::uint64_t bare_rounds_ = 0;
  std::mt19937_64 random_{std::random_device{}()};
};

}  // namespace

LatencyResult measure_stream_latency(const PingPong& ping_pong, int gpu) {
  StreamPingPong bench(ping_pong, gpu);
  const auto measure = [&](const char* name, Clock clock) {
    LatencyFigure figure{.name = name, .bare = Samples{}};
    for (int index = -warm_up_samples; index < ping_pong.repeat; ++index) {
      const Seconds bare = bench.sample(Means::bare, clock);
      const Seconds library = bench.sample(Means::peerlane, clock);
      if (index < 0) continue;
      figure.bare->times.push_back(bare);
      figure.peerlane.times.push_back(library);
    }
    return figure;
  };
  // In this order, because a kernel's first launch blocks while a stream is held.
  std::vector figures{measure("call to completion", Clock::from_the_call),
                      measure("queued beforehand", Clock::on_the_gpu)};
  return {.arrangement = "two contexts of one process, on a stream each",
          .hardware = Gpu(gpu).name(),
          .bytes = ping_pong.bytes,
          .route = bench.route(),
          .figures = std::move(figures)};
}

}  // namespace peerlane::cli
