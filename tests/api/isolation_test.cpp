// What went wrong with one peer, or in one call, leaves no mark on the next.

#include <future>
#include <thread>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection rows = tensor_at(64, {4, 1000});

TEST(Isolation, APauseDuringTheHandshakeDoesNotLeaveAPeerOnTcp) {
  Site near(Memory::pageable, {.peer_timeout = 1s});
  FarSite far;
  const std::string token = far.share(rows);
  far.process().freeze();
  auto thawing = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(1500ms);
    far.process().thaw();
  });
  try {
    near.context.open(token);
  } catch (const PeerLost&) {  // Expected, unless this machine is so busy that the thaw came first.
  }
  thawing.get();
  EXPECT_EQ(near.context.plan(near.view(rows), near.context.open(token, patience)).lane(), Lane::shm);
}

TEST(Isolation, AFrozenPeerDoesNotHoldUpAnothersRevoke) {
  Site near(Memory::pageable, {.peer_timeout = 60s});
  near.arena.fill(1);
  FarSite healthy(Place::other_process, Memory::allocated);
  FarSite frozen(Place::other_process, Memory::pageable);
  const std::string token = healthy.share(rows);
  const std::vector<View> dst{near.context.open(token, patience),
                              near.context.open(frozen.share(rows), patience)};
  frozen.process().freeze();
  const Transfer put = near.context.copy(dst, std::vector(2, near.view(rows)));
  EXPECT_TRUE(healthy.revoke(token));
  frozen.process().thaw();
}

TEST(Isolation, ADamagedTokenIsNotMistakenForANameThatIsRevokedAlready) {
  Site owner;
  const std::string token = owner.view(rows).share();
  for (const std::string& damaged : {'"' + token + '"', "b'" + token + "'", token.substr(1)}) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { owner.context.revoke(damaged); }));
  }
  EXPECT_TRUE(owner.context.revoke(token));
}

TEST(Isolation, AnAbandonedOpenDoesNotAnswerALaterOne) {
  Context asker;
  Site owner;
  const Peer peer = asker.connect(owner.context.address());
  EXPECT_TRUE(throws<Timeout>([&] { peer.open("request", 0s); }));
  owner.view(rows).share({.name = "request"});
  asker.open(owner.view(rows).share(), patience);  // By now the abandoned call has its answer.
  owner.context.revoke("request");
  owner.view(rows).select(0, 0).share({.name = "request"});
  EXPECT_EQ(View(peer.open("request", patience)).shape(), Shape{1000});
}

TEST(Isolation, ANameIsAwaitedForLongerThanItsOwnerRemembersTheQuestion) {
  Context asker;
  Site owner;
  const Peer peer = asker.connect(owner.context.address());
  auto opening = std::async(std::launch::async, [&] { return View(peer.open("late", patience)); });
  std::this_thread::sleep_for(2500ms);
  owner.view(rows).share({.name = "late"});
  EXPECT_EQ(opening.get().shape(), (Shape{4, 1000}));
}

}  // namespace
}  // namespace peerlane::test
