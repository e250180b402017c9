// Two sides meet, and each opens, sends, receives, gets, puts and gives notice. A fault strikes the far one,
// the victim, at each step in turn, from the first word of the handshake to the goodbye.

#include <future>
#include <map>
#include <thread>

#include "faults/tripwire.hpp"
#include "support/footprint.hpp"
#include "support/link.hpp"
#include "support/network.hpp"

namespace peerlane::test {
namespace {

using tripwire::Strike;

enum Row { source, got, put_by_peer, received, row_count };
/// Long enough for a message to be fetched, and for `rdma` to be one-sided.
constexpr std::int64_t row_bytes = 256 * kib;
constexpr ArenaSize arena_size{row_count * row_bytes, 1};
const Selection rows = tensor_at(0, {row_count, row_bytes});

/// Longer than a test waits, so that whatever is noticed was not inferred from silence.
constexpr Seconds for_ever = 10 * patience;
/// A busy machine may exceed it, which only makes the loss come a few steps early.
constexpr Seconds briefly = 40ms;

/// How a side's part has ended: in one of these ways, or with the message of a hang or of wrong bytes.
using Ending = std::string;
const Ending completed = "completed";
const Ending lost = "lost";
const Ending died = "died";
/// Followed by the message of another error.
const Ending failed = "failed: ";

Ending ending_of(const std::function<void()>& part) {
  try {
    part();
    return completed;
  } catch (const PeerLost&) {
    return lost;
  } catch (const Timeout& hang) {
    return hang.what();
  } catch (const Error& error) {
    return failed + error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// One side's part.
class Part {
 public:
  Part(Site& site, std::uint64_t seed, std::uint64_t peers_seed)
      : site_(site), own_(site.region(rows)), peers_source_(random_bytes(row_bytes, peers_seed)) {
    site.arena.set(0);
    site.arena.write(0, random_bytes(row_bytes, seed));
    own_.share({.writable = true, .name = "rows"});
  }

  Ending dial(const std::string& address) {
    return ending_of([&] { peer_ = site_.context.connect(address, {.timeout = patience}); });
  }

  Ending converse() {
    return ending_of([this] {
      const Peer peer = peer_ ? greet() : next_event().peer;
      const View far = peer.open("rows", patience);
      const Transfer receive = peer.recv(own_.select(0, received));
      const Transfer send = peer.send(own_.select(0, source));
      check(receive, received);
      check(site_.context.copy(own_.select(0, got), far.select(0, source)), got);
      send.wait(patience);
      site_.context.copy(far.select(0, put_by_peer), own_.select(0, source), {.notice = "put"})
          .wait(patience);
      if (next_event().data != "put") throw std::logic_error("another notice came");
      check_row(put_by_peer);
    });
  }

 private:
  /// Unlike `accept`, a wait for this ends if the dialler is lost.
  Peer greet() {
    peer_->notify("hello");
    return *std::exchange(peer_, std::nullopt);
  }

  Event next_event() {
    const std::optional<Event> event = site_.context.next_event(patience);
    if (!event) throw Timeout("no event came");
    if (event->kind == Event::Kind::lost) throw PeerLost(event->data);
    return *event;
  }

  void check(const Transfer& transfer, Row row) {
    transfer.wait(patience);
    check_row(row);
  }

  void check_row(Row row) {
    Bytes bytes(row_bytes);
    site_.arena.read(row * row_bytes, bytes);
    if (const auto same = same_bytes(bytes, peers_source_); !same) throw std::logic_error(same.message());
  }

  Site& site_;
  View own_;
  Bytes peers_source_;
  std::optional<Peer> peer_;
};

Part& part_of(Site& site) { return *std::any_cast<std::shared_ptr<Part>>(site.kept); }

struct Fault {
  Strike strike = Strike::nothing;
  /// A victim that freezes is thawed at once, rather than after the survivor has given it up.
  bool is_brief = false;

  bool is_harmless() const { return strike == Strike::nothing || is_brief; }
  bool outlasts_the_timeout() const { return strike == Strike::freeze && !is_brief; }

  bool explains(const Ending& ending) const {
    if (ending == lost) return !is_harmless();
    if (ending == died) return strike == Strike::kill;
    // On a busy machine so short a timeout may also fail the making of a link, and keep the peer.
    return ending == completed || (ending.starts_with(failed) && outlasts_the_timeout());
  }
};

/// The far side, whose calls may never return.
class Victim {
 public:
  Victim(const Wiring& wiring, Fault fault, std::int64_t step)
      : site_(Place::other_process, wiring.far, wiring.narrow({.peer_timeout = for_ever}), arena_size) {
    site_.call(
        [](Site& site, Strike strike, std::int64_t before_write) {
          site.kept = std::make_shared<Part>(site, 1, 2);
          tripwire::set(strike, before_write);
        },
        fault.strike, step);
    if (fault.is_brief) thawer_ = std::jthread(std::bind_front(&Victim::keep_thawing, this));
  }

  std::string address() { return site_.address(); }

  /// False if it fails, dies or stays frozen.
  bool dials(const std::string& address) {
    start([](Site& site, const std::string& listener) { return part_of(site).dial(listener); }, address);
    const auto is_frozen = [this] { return !thawer_.joinable() && site_.process().has_stopped(); };
    EXPECT_TRUE(eventually([&] { return has_returned() || is_frozen(); }));
    return has_returned() && call_.get() == completed;
  }

  void begin_to_converse() {
    start([](Site& site) {
      Ending ending = part_of(site).converse();
      site.context.close(patience);
      return ending;
    });
  }

  /// Lets it end whatever it has begun, and closes its context.
  Ending finish() {
    Ending ending = call_.valid() ? thaw_and_wait() : completed;
    start([](Site& site) {
      tripwire::disarm();
      site.context.close(patience);
      return completed;
    });
    const bool is_dead = thaw_and_wait() == died;
    thawer_ = {};
    if (is_dead) site_.process().kill();
    return ending;
  }

  std::int64_t steps_taken() {
    return site_.call([](Site&) { return tripwire::writes(); });
  }

 private:
  template <class Work, class... Args>
  void start(Work work, const Args&... args) {
    call_ = std::async(std::launch::async, [=, this]() -> Ending {
      try {
        return site_.call(work, args...);
      } catch (const Process::Died&) {
        return died;
      }
    });
  }

  bool has_returned() const { return call_.wait_for(0s) == std::future_status::ready; }

  Ending thaw_and_wait() {
    do {
      site_.process().thaw();
    } while (call_.wait_for(2ms) != std::future_status::ready);
    return call_.get();
  }

  void keep_thawing(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) {
      if (site_.process().has_stopped()) site_.process().thaw();
    }
  }

  FarSite site_;
  std::shared_future<Ending> call_;
  std::jthread thawer_;
};

class FaultAtEachStep : public WiredTest {
 protected:
  void strike_at_each_step(Fault fault) {
    static std::map<const testing::TestInfo*, std::int64_t> passes;
    const std::int64_t stride = stride_for(fault);
    const std::int64_t first = passes[testing::UnitTest::GetInstance()->current_test_info()]++ % stride;
    for (const bool victim_dials : {true, false}) {
      // This one also makes whatever the process keeps for life.
      const std::int64_t steps = meet({}, victim_dials, 0);
      ASSERT_GE(steps, 10) << "the tripwire does not see the library's writes";
      for (std::int64_t step = first; step < steps && !HasFailure(); step += stride) {
        SCOPED_TRACE(testing::Message()
                     << "the " << (victim_dials ? "dialler" : "listener") << "'s step " << step);
        meet(fault, victim_dials, step);
      }
    }
    EXPECT_TRUE(HasFailure() || fault.is_harmless() || losses_ > 0) << "the fault has never struck";
  }

 private:
  /// Where a step is slow, each pass takes other ones, so `--gtest_repeat=5` covers them all.
  static std::int64_t stride_for(Fault fault) {
    const bool is_slow =
        GetParam().needs_gpu() || GetParam().lane() == Lane::rdma || Network::current() != nullptr;
    return is_slow || fault.outlasts_the_timeout() ? 5 : 1;
  }

  /// Gives the number of the victim's steps, if there is no fault.
  std::int64_t meet(Fault fault, bool victim_dials, std::int64_t step) {
    Victim victim(GetParam(), fault, step);
    const Seconds peer_timeout = fault.outlasts_the_timeout() ? briefly : for_ever;
    Site survivor(GetParam().near, GetParam().narrow({.peer_timeout = peer_timeout}), arena_size);
    Part part(survivor, 2, 1);
    const Footprint before;

    Ending ours = lost;
    if (victim_dials ? victim.dials(survivor.context.address()) : part.dial(victim.address()) == completed) {
      victim.begin_to_converse();
      ours = part.converse();
    } else if (victim_dials && fault.outlasts_the_timeout()) {
      std::this_thread::sleep_for(2 * briefly);
    }
    // Or the victim might wait for the rest of this part.
    const bool has_left = ours.starts_with(failed);
    if (has_left) ending_of([&] { survivor.context.close(0s); });
    const Ending theirs = victim.finish();

    EXPECT_TRUE(fault.explains(ours)) << "the survivor's part: " << ours;
    EXPECT_TRUE(fault.explains(theirs)) << "the victim's part: " << theirs;
    losses_ += ours == lost ? 1 : 0;
    if (fault.strike == Strike::nothing) return victim.steps_taken();
    if (has_left) return 0;
    // A lost peer is kept for as long as its events, or its messages, wait for the application.
    EXPECT_TRUE(before.is_regained([&] {
      survivor.context.next_event(0s);
      ending_of([&] { survivor.context.accept(0s); });
    }));
    EXPECT_TRUE(survivor.context.revoke("rows", patience));
    return 0;
  }

  int losses_ = 0;
};

TEST_P(FaultAtEachStep, ADeathIsNoticedAtOnce) { strike_at_each_step({Strike::kill}); }

TEST_P(FaultAtEachStep, AResetIsNoticedAtOnceOnBothSides) {
  strike_at_each_step({Strike::reset_connections});
}

TEST_P(FaultAtEachStep, ABriefFreezeFailsNothing) { strike_at_each_step({Strike::freeze, true}); }

TEST_P(FaultAtEachStep, ALongFreezeIsALossOnBothSides) { strike_at_each_step({Strike::freeze}); }

INSTANTIATE_WIRED(Host, FaultAtEachStep, between_processes(host_wirings()));
INSTANTIATE_WIRED(Gpu, FaultAtEachStep, between_processes(gpu_wirings()));

}  // namespace
}  // namespace peerlane::test
