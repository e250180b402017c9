// Ends a share while a peer is writing through it, poisons the memory at once, and then looks for late
// writes.

#include <future>
#include <thread>

#include "support/write_race.hpp"

namespace peerlane::test {
namespace {

class RevokeRace : public WriteRace {
 protected:
  void race(int rounds, const std::function<void(const Region&, const std::string& token)>& end_share) {
    for (int round = 0; round < rounds && !HasFailure(); ++round) {
      SCOPED_TRACE(testing::Message() << "round " << round);
      const Region region = target();
      const std::string token = region.share({.writable = true});
      start_writing(token, round);
      end_share(region, token);
      owner().arena.set(poison);
      expect_only_poison(Ending::revoked);
    }
  }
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
  Link link(GetParam(), {race_depth * pitch, 1});
  for (int round = 0; round < 6; ++round) {
    link.far.call([](Site& site) { site.arena.set(payload); });
    link.near.arena.set(0);
    const std::string token = link.far.share(sources.at(round % 2), false);
    const View src = link.near.context.open(token, patience).operator View().reshape({-1});
    const View dst = link.near.view(tensor_at(0, {race_depth, row_bytes}, DType::uint8, {pitch, 2}));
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
    gets.reserve(race_depth);
    for (int row = 0; row < race_depth; ++row)
      gets.push_back(link.near.context.copy(dst.select(0, row), src));
    revoking.get();
    for (int row = 0; row < race_depth; ++row) {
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
    poison_behind_frozen_writer([&](Seconds limit) { owner().context.revoke(token, limit); });
    expect_only_poison(Ending::revoked);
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
