// Ends a share while a peer is writing through it, poisons the memory at once, and then looks for late
// writes. The puts go to every second byte: that is so much slower than poisoning that a put which is not
// fenced has most of its writes still ahead.

#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "sim/hooks.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

constexpr std::uint8_t payload = 0xaa;
constexpr std::uint8_t poison = 0x5c;
/// Puts in flight, each to a row of its own.
constexpr std::int64_t depth = 4;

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
  bool under_way() const { return started_ > depth; }

  /// Waits until no put is left, and returns whether one more fails with `Revoked`.
  bool stop() {
    stopping_ = true;
    running_.get();
    return fails_with<Revoked>(put_(0));
  }

 private:
  void run() {
    std::deque<Transfer> in_flight;
    while (!stopping_ || !in_flight.empty()) {
      while (!stopping_ && in_flight.size() < depth) in_flight.push_back(put_(started_++ % depth));
      if (in_flight.empty()) break;
      try {
        in_flight.front().wait(patience);
      } catch (const Revoked&) {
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

/// Here the near site owns the memory, and the far one writes to it.
class RevokeRace : public WiredTest {
 protected:
  void SetUp() override {
    WiredTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    // A real GPU needs far more work to keep it busy for a while.
    const bool real_gpu = GetParam().needs_gpu() && !sim::present();
    row_bytes_ = real_gpu ? 8 * mib : GetParam().needs_gpu() ? 128 * kib : 512 * kib;
    // The wiring describes the link as the writer sees it.
    link_.emplace(Wiring{GetParam().path, GetParam().far, GetParam().near},
                  ArenaSize{2 * depth * row_bytes_, 1});
    link_->far.call([](Site& site) { site.arena.set(payload); });
  }

  Site& owner() { return link_->near; }
  FarSite& writer() { return link_->far; }

  Region target() {
    return owner().region(tensor_at(0, {depth, row_bytes_}, DType::uint8, {2 * row_bytes_, 2}));
  }

  /// Returns at a moment that varies from round to round.
  void start_writing(const std::string& token, int round) {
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

  /// Once the writer's puts are all done, anything that they could write has been written.
  void expect_only_poison() {
    const bool refused = writer().call([](Site& site) { return writer_of(site).stop(); });
    EXPECT_TRUE(same_bytes(owner().arena.read(), Bytes(owner().arena.size(), poison))) << "a put landed late";
    EXPECT_TRUE(refused) << "a put after the end of the share did not fail with Revoked";
  }

  void race(int rounds, const std::function<void(const Region&, const std::string& token)>& end_share) {
    for (int round = 0; round < rounds && !HasFailure(); ++round) {
      SCOPED_TRACE(testing::Message() << "round " << round);
      const Region region = target();
      const std::string token = region.share({.writable = true});
      start_writing(token, round);
      end_share(region, token);
      owner().arena.set(poison);
      expect_only_poison();
    }
  }

 private:
  std::int64_t row_bytes_ = 0;
  std::optional<Link> link_;
};

TEST_P(RevokeRace, NothingLandsAfterRevoke) {
  race(12, [&](const Region&, const std::string& token) {
    EXPECT_TRUE(owner().context.revoke(token, patience));
  });
}

TEST_P(RevokeRace, NothingLandsAfterTheRegionCloses) {
  race(6, [](const Region& region, const std::string&) { region.close(patience); });
}

INSTANTIATE_WIRED(Host, RevokeRace, host_wirings());
INSTANTIATE_WIRED(Gpu, RevokeRace, gpu_wirings());

using ReadRevokeRace = WiredTest;

TEST_P(ReadRevokeRace, AGetThatIsOvertakenFails) {
  constexpr std::int64_t row_bytes = 128 * kib;
  constexpr std::int64_t pitch = 2 * row_bytes;
  // Long runs may be read without the owner's help.
  const std::array sources{tensor_at(0, {row_bytes}, DType::uint8, {2}),
                           tensor_at(0, {row_bytes / kib / 16, 16 * kib}, DType::uint8, {32 * kib, 1})};
  Link link(GetParam(), {depth * pitch, 1});
  for (int round = 0; round < 6; ++round) {
    link.far.call([](Site& site) { site.arena.set(payload); });
    link.near.arena.set(0);
    const std::string token = link.far.share(sources.at(round % 2), false);
    const View src = link.near.context.open(token, patience).operator View().reshape({-1});
    const View dst = link.near.view(tensor_at(0, {depth, row_bytes}, DType::uint8, {pitch, 2}));
    auto revoking = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(round * 300us);
      link.far.call(
          [](Site& site, const std::string& share) {
            site.context.revoke(share, patience);
            site.arena.set(poison);
          },
          token);
    });
    std::vector<Transfer> gets;
    gets.reserve(depth);
    for (int row = 0; row < depth; ++row) gets.push_back(link.near.context.copy(dst.select(0, row), src));
    revoking.get();
    for (int row = 0; row < depth; ++row) {
      if (succeeds(gets[row])) {
        EXPECT_TRUE(same_bytes(contents(dst.select(0, row)), Bytes(row_bytes, payload))) << "round " << round;
      } else {
        EXPECT_TRUE(fails_with<Revoked>(gets[row]));
      }
    }
  }
}

INSTANTIATE_WIRED(Host, ReadRevokeRace, host_wirings());
INSTANTIATE_WIRED(Gpu, ReadRevokeRace, gpu_wirings());

using StoppedRevokeRace = RevokeRace;

TEST_P(StoppedRevokeRace, AFrozenWriterIsFencedOrReported) {
  for (int round = 0; round < 4 && !HasFailure(); ++round) {
    const std::string token = target().share({.writable = true});
    start_writing(token, round);
    writer().process().freeze();
    bool fenced = false;
    for (int attempt = 0; attempt < 2 && !fenced; ++attempt) {
      try {
        owner().context.revoke(token, moment);
        fenced = true;
      } catch (const StillInUse&) {  // NOLINT(bugprone-empty-catch): the other right answer.
      }
    }
    if (!fenced) {
      writer().process().thaw();
      owner().context.revoke(token, patience);
    }
    owner().arena.set(poison);
    writer().process().thaw();
    expect_only_poison();
  }
}

TEST_P(StoppedRevokeRace, AKilledWriterHoldsNothingUp) {
  const std::string token = target().share({.writable = true});
  start_writing(token, 0);
  writer().process().freeze();
  std::jthread killer([&] { writer().process().kill(); });
  EXPECT_TRUE(owner().context.revoke(token, patience));
  owner().arena.set(poison);
  killer.join();
  std::this_thread::sleep_for(moment);
  EXPECT_TRUE(same_bytes(owner().arena.read(), Bytes(owner().arena.size(), poison)));
}

INSTANTIATE_WIRED(Host, StoppedRevokeRace,
                  std::vector<Wiring>{
                      {Path::shm, Memory::pageable, Memory::allocated}, {Path::shm}, {Path::network}});
INSTANTIATE_WIRED(Gpu, StoppedRevokeRace,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_pool}});

}  // namespace
}  // namespace peerlane::test
