// Tokens, names and the end of a share.

#include <future>
#include <stdexcept>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

using std::invalid_argument;

const Selection grid = tensor_at(64, {8, 16}, DType::int32);

using Share = LinkedTest;

TEST_P(Share, OpensAsAFarViewOfJustThatSelection) {
  const View view = link().open(grid.take(0, {7, 3}).shared(), false);
  EXPECT_EQ(view.shape(), (Shape{2, 16}));
  EXPECT_EQ(view.dtype(), DType::int32);
  EXPECT_EQ(view.device().is_cuda(), is_on_gpu(GetParam().far));
  ASSERT_TRUE(view.peer());
  EXPECT_TRUE(view.peer()->connected());
  EXPECT_TRUE(throws<std::out_of_range>([&] { view.select(0, 2); }));
}

TEST_P(Share, RevokeEndsThatShareAlone) {
  const std::string token = link().far.share(grid);
  const View near = link().near.view(grid);
  const View revoked = context().open(token, patience);
  const View other = link().open(grid);
  const Plan plan = context().plan(near, revoked);

  EXPECT_TRUE(link().far.revoke(token));
  EXPECT_FALSE(link().far.revoke(token));
  EXPECT_TRUE(fails_with<Revoked>(context().copy(near, revoked, {.notice = "late"})));
  EXPECT_TRUE(fails_with<Revoked>(context().copy(revoked, near, {.notice = "late"})));
  EXPECT_TRUE(fails_with<Revoked>(plan.start()));
  EXPECT_TRUE(throws<Revoked>([&] { contents(revoked); }));
  EXPECT_TRUE(throws<Revoked>([&] { context().open(token, patience); }));
  EXPECT_TRUE(link().matches_models());

  EXPECT_TRUE(succeeds(context().copy(near, other, {.notice = "in time"})));
  EXPECT_EQ(link().far.next_notice(patience), "in time");
}

TEST_P(Share, ARevokedViewStaysDeadWhileNewSharesComeAndGo) {
  const std::string token = link().far.share(grid);
  const View near = link().near.view(grid);
  const View revoked = context().open(token, patience);
  link().far.revoke(token);
  for (int round = 0; round < 50; ++round) {
    const std::string newer = link().far.share(grid);
    const View alive = context().open(newer, patience);
    ASSERT_TRUE(fails_with<Revoked>(context().copy(revoked, near)));
    ASSERT_TRUE(succeeds(context().copy(near.select(0, 0), alive.select(0, 0))));
    ASSERT_TRUE(link().far.revoke(newer));
  }
  link().expect_copied(Direction::get, grid.select(0, 0), grid.select(0, 0));
  EXPECT_TRUE(link().matches_models());
}

TEST_P(Share, ClosingTheRegionRevokesAllItsShares) {
  const auto tokens = link().far.call([](Site& site) {
    const Region region = site.region(grid);
    site.kept = region;
    return std::vector{region.select(0, 1).share(), numbered({region}).share(), site.view(grid).share()};
  });
  const View row = context().open(tokens[0], patience);
  link().far.call([](Site& site) { std::any_cast<Region>(site.kept).close(patience); });
  EXPECT_TRUE(throws<Revoked>([&] { contents(row); }));
  EXPECT_TRUE(throws<Revoked>([&] { context().open(tokens[1], patience); }));
  EXPECT_NO_THROW(contents(context().open(tokens[2], patience))) << "another registration of the memory";
}

TEST_P(Share, ExpiresAfterItsTtl) {
  const auto tokens = link().far.call([](Site& site) {
    return std::vector{site.view(grid).share({.ttl = 1h}), site.view(grid).share({.ttl = 100ms})};
  });
  const View lasting = context().open(tokens[0], patience);
  EXPECT_TRUE(throws<Revoked>([&] {
    const View brief = context().open(tokens[1], patience);
    eventually([&] { return contents(brief).empty(); });
  }));
  EXPECT_TRUE(throws<Revoked>([&] { context().open(tokens[1], patience); }));
  EXPECT_NO_THROW(contents(lasting));
}

INSTANTIATE_WIRED(Host, Share, host_wirings());
INSTANTIATE_WIRED(Gpu, Share, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

class Token : public testing::Test {
 protected:
  Site near;
  FarSite far;
};

TEST_F(Token, IsShortWhateverItNames) {
  const View view = near.view(tensor_at(0, {50'000}));
  const std::string token = view.share();
  EXPECT_TRUE(token.starts_with("pl1t."));
  EXPECT_LT(token.size(), 256U);
  EXPECT_EQ(view.take(0, scattered(40'000, 50'000, 1)).share().size(), token.size());
  EXPECT_EQ(numbered({view, view, view}).share().size(), token.size());
  EXPECT_NE(view.share(), token);
}

TEST_F(Token, MayBePastedWithWhitespace) {
  const std::string token = far.share(grid);
  const View view = near.context.open("  " + token + "\r\n", patience);
  EXPECT_EQ(near.context.connect("\t" + far.address() + " \n"), view.peer());
  EXPECT_TRUE(far.revoke(" " + token + "\n"));
}

TEST_F(Token, IsRefusedIfGarbled) {
  const std::string token = far.share(grid);
  const std::string address = far.address();
  const auto garblings = [](const std::string& text) {
    std::vector<std::string> all{"", "hello", text + "AAAA", text.substr(0, 20) + "!" + text.substr(21)};
    // The last character may carry bits that mean nothing.
    for (std::size_t at = 0; at + 1 < text.size(); ++at) {
      all.push_back(text.substr(0, at));
      all.push_back(text);
      all.back()[at] = text[at] == 'A' ? 'B' : 'A';
    }
    return all;
  };
  for (const std::string& text : garblings(token)) {
    ASSERT_TRUE(throws<invalid_argument>([&] { near.context.open(text, patience); })) << text;
  }
  for (const std::string& text : garblings(address)) {
    ASSERT_TRUE(throws<invalid_argument>([&] { near.context.connect(text); })) << text;
  }
  EXPECT_TRUE(throws<invalid_argument>([&] { near.context.open(address); }, {"address"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { near.context.connect(token); }, {"token"}));
}

TEST_F(Token, IsStaleOnceItsContextIsGone) {
  const std::string of_this_process = Site().view(grid).share();
  const std::string of_another_process = FarSite().share(grid);
  EXPECT_TRUE(throws<PeerLost>([&] { near.context.open(of_this_process, patience); }));
  EXPECT_TRUE(throws<PeerLost>([&] { near.context.open(of_another_process, patience); }));
}

TEST_F(Token, OpensInItsOwnContext) {
  const Bytes memory = near.arena.fill(1);
  const View view = near.context.open(near.view(tensor_at(5, {100})).share(), patience);
  EXPECT_TRUE(same_bytes(contents(view), std::span(memory).subspan(5, 100)));
}

TEST_F(Token, OpensAViewOrABundle) {
  const Opened view = near.context.open(far.share(grid), patience);
  const Opened bundle = near.context.open(far.share_bundle({grid, grid.select(0, 1).shared()}), patience);
  EXPECT_FALSE(view.is_bundle());
  ASSERT_TRUE(bundle.is_bundle());
  EXPECT_EQ(bundle.operator Bundle()["1"].shape(), Shape{16});
  EXPECT_TRUE(throws<invalid_argument>([&] { view.operator Bundle(); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { bundle.operator View(); }));
}

TEST_F(Token, OpenWithNoTimeToWaitPolls) {
  const std::string token = far.share(grid);
  far.process().freeze();
  EXPECT_TRUE(throws<Timeout>([&] { near.context.open(token, 0s); }));
  EXPECT_TRUE(throws<Timeout>([&] { near.context.open(token, moment); }));
  far.process().thaw();
  EXPECT_TRUE(eventually_stops_throwing<Timeout>([&] { near.context.open(token, 0s); }));
  EXPECT_TRUE(eventually_stops_throwing<StillInUse>(
      [&, own = near.view(grid).share()] { near.context.revoke(own, 0s); }));
}

TEST_F(Token, ThousandsMayBeOpenAtOnce) {
  constexpr std::int64_t count = 5000;
  const auto tokens = far.call([](Site& site) {
    site.arena.fill(1);
    const Region region = site.context.allocate({count}, DType::uint8);
    site.context.copy(region, site.view(tensor_at(0, {count}))).wait();
    std::vector<std::string> shared;
    shared.reserve(count);
    for (std::int64_t at = 0; at < count; ++at) shared.push_back(region.select(0, at).share());
    return shared;
  });
  std::vector<View> src;
  std::vector<View> dst;
  const View bytes = near.view(tensor_at(0, {count}));
  for (const std::string& token : tokens) {
    dst.push_back(bytes.select(0, std::ssize(src)));
    src.push_back(near.context.open(token, patience));
  }
  ASSERT_TRUE(succeeds(near.context.copy(dst, src)));
  EXPECT_TRUE(same_bytes(contents(bytes), random_bytes(count, 1)));
}

using Name = Token;

TEST_F(Name, IsAwaitedUntilItIsShared) {
  const Peer peer = near.context.connect(far.address());
  EXPECT_TRUE(throws<Timeout>([&] { peer.open("request", 0s); }));
  EXPECT_TRUE(throws<Timeout>([&] { peer.open("request", moment); }));
  auto waiting = std::async(std::launch::async, [&]() -> View { return peer.open("request", patience); });
  far.share(grid, false, "request");
  EXPECT_EQ(waiting.get().shape(), grid.shape);
  EXPECT_TRUE(eventually_stops_throwing<Timeout>([&] { peer.open("request", 0s); }));
}

TEST_F(Name, IsFreeAgainAfterRevoke) {
  const Peer peer = near.context.connect(far.address());
  const std::string token = far.share(grid, false, "request");
  const View first = peer.open("request", patience);
  EXPECT_TRUE(far.revoke("request"));
  EXPECT_FALSE(far.revoke(token));
  EXPECT_FALSE(far.revoke("never shared"));

  far.share(grid.select(0, 0).shared(), false, "request");
  const View second = peer.open("request", patience);
  EXPECT_EQ(second.shape(), Shape{16});
  EXPECT_TRUE(throws<Revoked>([&] { contents(first); }));
}

TEST_F(Name, IsUniqueWhileShared) {
  near.view(grid).share({.name = "weights"});
  EXPECT_TRUE(throws<invalid_argument>([&] { near.view(grid).share({.name = "weights"}); }, {"weights"}));
}

TEST_F(Name, OpensForTheSideThatAccepted) {
  far.share(grid, false, "weights");
  far.call([](Site& site, const std::string& address) { site.context.connect(address); },
           near.context.address());
  const View view = near.context.accept(patience).open("weights", patience);
  EXPECT_EQ(view.shape(), grid.shape);
}

TEST_F(Name, IsClosedToAPeerThatOnlyHoldsAToken) {
  far.share(grid, false, "private");
  const Peer peer = *near.context.open(far.share(grid), patience).operator View().peer();
  EXPECT_TRUE(throws<AccessDenied>([&] { peer.open("private", patience); }, {"address"}));
  EXPECT_TRUE(far.call([](Site& site) -> bool { return throws<Timeout>([&] { site.context.accept(0s); }); }));

  EXPECT_EQ(near.context.connect(far.address()), peer);
  EXPECT_NO_THROW(peer.open("private", patience));
}

}  // namespace
}  // namespace peerlane::test
