#include "support/write_race.hpp"

#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "sim/hooks.hpp"

namespace peerlane::test {
namespace {

/// Keeps putting, on a thread of its own, until a put fails or it is stopped.
class Writer {
 public:
  Writer(Context& context, const View& dst, const View& src)
      : put_([&context, dst, src](std::int64_t row) { return context.copy(dst.select(0, row), src); }) {
    const Transfer first = put_(0);
    first.wait(patience);
    lane_ = first.lane();
    running_ = std::async(std::launch::async, [this] { run(); });
  }
  ~Writer() { stopping_ = true; }

  Lane lane() const { return lane_; }
  bool under_way() const { return started_ > race_depth; }

  /// Waits until no put is left, and starts one more.
  Transfer stop() {
    stopping_ = true;
    running_.get();
    return put_(0);
  }

 private:
  void run() {
    std::deque<Transfer> in_flight;
    while (!stopping_ || !in_flight.empty()) {
      while (!stopping_ && in_flight.size() < race_depth) in_flight.push_back(put_(started_++ % race_depth));
      if (in_flight.empty()) break;
      try {
        in_flight.front().wait(patience);
      } catch (const Revoked&) {
        stopping_ = true;
      } catch (const PeerLost&) {
        stopping_ = true;
      }
      in_flight.pop_front();
    }
  }

  std::function<Transfer(std::int64_t row)> put_;
  Lane lane_;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::int64_t> started_ = 0;
  std::future<void> running_;
};

Writer& writer_of(Site& site) { return *std::any_cast<std::shared_ptr<Writer>>(site.kept); }

}  // namespace

std::int64_t race_row_bytes(const Wiring& wiring) {
  if (!wiring.needs_gpu()) return 512 * kib;
  return sim::present() ? 128 * kib : 8 * mib;
}

Selection race_rows(const Wiring& wiring) {
  const std::int64_t bytes = race_row_bytes(wiring);
  return tensor_at(0, {race_depth, bytes}, DType::uint8, {2 * bytes, 2});
}

ArenaSize race_arena(const Wiring& wiring) { return {2 * race_depth * race_row_bytes(wiring), 1}; }

testing::AssertionResult holds_only(const Bytes& bytes, std::uint8_t value) {
  return same_bytes(bytes, Bytes(bytes.size(), value));
}

void WriteRace::SetUp() {
  WiredTest::SetUp();
  if (!IsSkipped() && !HasFailure()) begin();
}

void WriteRace::begin(const Options& options) {
  // The wiring describes the link as the writer sees it.
  link_.emplace(Wiring{GetParam().path, GetParam().far, GetParam().near}, race_arena(GetParam()), options);
  link_->far.call([](Site& site) { site.arena.set(payload); });
}

void WriteRace::start_writing(const std::string& token, int round) {
  const Lane lane = writer().call(
      [](Site& site, const std::string& target) {
        const View dst = site.context.open(target, patience);
        const View src = site.view(tensor_at(0, {dst.shape()[1]}));
        site.kept = std::make_shared<Writer>(site.context, dst, src);
        if (!eventually([&] { return writer_of(site).under_way(); })) throw Timeout("the puts stand still");
        return writer_of(site).lane();
      },
      token);
  EXPECT_EQ(lane, GetParam().lane());
  std::this_thread::sleep_for(round * 137us);
}

void WriteRace::poison_behind_frozen_writer(const std::function<void(Seconds limit)>& fence) {
  // Twice, since a call that is repeated must not forget what the first was waiting for.
  const auto is_held_up = [&] {
    try {
      fence(moment);
      return false;
    } catch (const StillInUse&) {
      return true;
    }
  };
  int attempts = 2;
  while (attempts > 0 && is_held_up()) --attempts;
  if (attempts == 0) {
    writer().process().thaw();
    fence(patience);
  }
  owner().arena.set(poison);
  writer().process().thaw();
}

void WriteRace::expect_only_poison(Ending ending) {
  const std::string complaint = writer().call(
      [](Site& site, Ending expected) -> std::string {
        const Transfer put = writer_of(site).stop();
        const auto refused = expected == Ending::lost ? fails_with<PeerLost>(put) : fails_with<Revoked>(put);
        return refused ? "" : refused.message();
      },
      ending);
  EXPECT_TRUE(holds_only(owner().arena.read(), poison)) << "a put landed late";
  EXPECT_EQ(complaint, "") << "of a put after the end of the share";
}

}  // namespace peerlane::test
