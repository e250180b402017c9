#include "transfer/serving/line.hpp"

#include "guarded_owner.hpp"

namespace peerlane::test {
namespace {

using transfer::Line;

constexpr std::uint64_t mib = 1 << 20;

struct Unstopped final : sync::Work {
  bool should_stop() override { return false; }
  void fail(os::Failure) override {}
  void remark(const route::Remark&) override {}
};

/// A line with one link.
class Overtaking : public testing::Test {
 protected:
  std::vector<Line::Worker> add(std::uint64_t bytes) {
    line.add({nullptr, std::make_shared<Unstopped>(), {0, bytes}});
    return line.hire();
  }

  void keep_busy_with(std::uint64_t bytes) {
    const Line::Worker worker = add(bytes).at(0);
    line.note_link_made(worker);
    line.take(worker, {});
  }

  GuardedOwner owner;
  Context visitor;
  const View far = visitor.open(owner.read_only_token);
  Line line{share_of(far).peer, {Lane::shm, {}, {}, {}}, 1, true};
};

TEST_F(Overtaking, AShortTransferPassesALongOneAndATinyOnePassesBoth) {
  keep_busy_with(1024 * mib);
  EXPECT_TRUE(add(512 * mib).empty());
  const Line::Worker express = add(16 * mib).at(0);
  EXPECT_TRUE(add(8).empty()) << "there is one further link at most";
  EXPECT_EQ(line.take(express, {}).whole_bytes, 8);
  EXPECT_EQ(line.take(express, {}).whole_bytes, 16 * mib);
  EXPECT_FALSE(line.has_work_for(express));
}

TEST_F(Overtaking, OnlyATinyTransferPassesAShortOne) {
  keep_busy_with(16 * mib);
  EXPECT_TRUE(add(16 * mib).empty());
  EXPECT_EQ(line.take(add(8).at(0), {}).whole_bytes, 8);
}

TEST_F(Overtaking, AFurtherLinkThatCouldNotBeMadeIsNotTriedAgainAtOnce) {
  keep_busy_with(1024 * mib);
  const Line::Worker express = add(8).at(0);
  const os::Deadline pause_ends = os::Clock::now() + std::chrono::milliseconds(500);
  line.note_no_link(express, {.message = "too many open files"});
  line.leave(express);
  EXPECT_TRUE(line.hire().empty() || os::Clock::now() >= pause_ends);
}

/// A line with 16 links, on two equal rails.
class TwoRails : public testing::Test {
 protected:
  using Counts = std::array<std::ptrdiff_t, 2>;

  TwoRails() {
    for (peers::Rail* rail : rails) {
      rail->note_working();
      rail->rate = 1e10;
    }
  }

  /// How many workers each rail is given for it.
  Counts add(std::uint64_t bytes) {
    line.add({nullptr, std::make_shared<Unstopped>(), {0, bytes}});
    hired = line.hire();
    const auto on = [&](int rail) { return std::ranges::count(hired, rails[rail], &Line::Worker::rail); };
    return {on(0), on(1)};
  }

  GuardedOwner owner;
  Context visitor;
  const View far = visitor.open(owner.read_only_token);
  const peers::SharedPeer peer = share_of(far).peer;
  const std::array<peers::Rail*, 2> rails{peer->rails().any_tcp_rail(),
                                          &peer->rails().add({{Lane::tcp, {"near1"}, {"far1"}}, 1})};
  Line line{peer, {Lane::tcp, {}, {}, {}}, 16, true};
  std::vector<Line::Worker> hired;
};

TEST_F(TwoRails, ShareATransferOfFewerChunksThanEitherHasLinks) { EXPECT_EQ(add(2 * mib), (Counts{2, 2})); }

TEST_F(TwoRails, AFasterOneGetsMoreOfIt) {
  rails[1]->rate = 3.5e10;
  EXPECT_EQ(add(2 * mib), (Counts{1, 3}));
}

TEST_F(TwoRails, NothingIsLeftToWorkersThatAreStillDialling) {
  add(2 * mib);
  for (const Line::Worker& worker : hired) {
    if (worker.rail != rails[0]) continue;
    line.note_link_made(worker);
    while (line.has_work_for(worker)) line.note_done(worker, line.take(worker, {}));
    line.note_link_gone(worker);
    line.leave(worker);
  }
  EXPECT_EQ(add(8), (Counts{1, 0}));
}

}  // namespace
}  // namespace peerlane::test
