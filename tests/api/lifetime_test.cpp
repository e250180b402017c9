// What keeps memory alive, what lets it go, and what a context leaves behind.

#include <future>

#include "support/footprint.hpp"
#include "support/link.hpp"
#include "support/network.hpp"

namespace peerlane::test {
namespace {

const Selection rows = tensor_at(64, {4, 1000});

/// Host memory that only the library keeps alive.
class Watched {
 public:
  Region register_with(Context& context) {
    const auto memory = std::make_shared<Bytes>(random_bytes(1000, 1));
    memory_ = memory;
    return context.register_memory({.data = memory->data(), .shape = {1000}, .owner = memory});
  }

  bool alive() const { return !memory_.expired(); }
  bool eventually_freed() const {
    return eventually([&] { return !alive(); });
  }

 private:
  std::weak_ptr<Bytes> memory_;
};

void read_far(FarSite& reader, const std::string& token) {
  const Bytes seen = reader.call(
      [](Site& site, const std::string& shared) {
        const View view = site.context.open(shared, patience);
        site.kept = view;
        return contents(view);
      },
      token);
  EXPECT_TRUE(same_bytes(seen, random_bytes(1000, 1)));
}

TEST(Owner, IsHeldByViewsAndPlans) {
  Site site;
  Watched watched;
  std::optional<View> view = watched.register_with(site.context).slice(0, 0, 10);
  EXPECT_TRUE(watched.alive());
  std::optional<Plan> plan = site.context.plan(site.view(tensor_at(0, {10})), *view);
  view.reset();
  EXPECT_TRUE(watched.alive());
  const Transfer finished = plan->start();
  ASSERT_TRUE(succeeds(finished));
  plan.reset();
  EXPECT_TRUE(watched.eventually_freed()) << "a finished transfer holds nothing";
}

TEST(Owner, OfAnAllocationOutlivesTheRegionAndTheContext) {
  std::optional<Context> context(std::in_place);
  const Region region = context->allocate({1000}, DType::uint8);
  const Tensor tensor = region.tensor();
  region.close();
  context.reset();
  EXPECT_TRUE(same_bytes({static_cast<const std::uint8_t*>(tensor.data), 1000}, Bytes(1000)));
}

using SharedOwner = LinkedTest;

TEST_P(SharedOwner, IsHeldUntilRevoke) {
  Watched watched;
  const std::string token = watched.register_with(context()).share();
  read_far(link().far, token);
  EXPECT_TRUE(watched.alive());
  EXPECT_TRUE(context().revoke(token));
  EXPECT_TRUE(watched.eventually_freed());
}

TEST_P(SharedOwner, IsReleasedByClosingTheRegionDespiteViewsAndPlans) {
  Watched watched;
  const Region region = watched.register_with(context());
  const Plan plan = context().plan(link().near.view(tensor_at(0, {1000})), region);
  read_far(link().far, region.share());
  region.close();
  EXPECT_TRUE(watched.eventually_freed());
  EXPECT_TRUE(throws<Revoked>([&] { plan.start(); }));
}

TEST_P(SharedOwner, IsReleasedByTheTtlAndByClosingTheContext) {
  Watched expiring;
  Watched lasting;
  expiring.register_with(context()).share({.ttl = 10ms});
  read_far(link().far, lasting.register_with(context()).share());
  EXPECT_TRUE(expiring.eventually_freed());
  EXPECT_TRUE(lasting.alive());
  context().close();
  EXPECT_TRUE(lasting.eventually_freed());
}

INSTANTIATE_WIRED(Host, SharedOwner, std::vector<Wiring>{{Path::two_contexts}, {Path::shm}, {Path::network}});

TEST(RegionClose, WaitsForATransferThatUsesIt) {
  Link link({Path::network});
  Watched watched;
  const Region region = watched.register_with(link.near.context);
  const View far = link.open(tensor_at(0, {1000}));
  link.far.process().freeze();
  const Transfer get = link.near.context.copy(region, far);
  EXPECT_TRUE(throws<StillInUse>([&] { region.close(0s); }));
  EXPECT_TRUE(throws<StillInUse>([&] { region.close(moment); }));
  EXPECT_TRUE(watched.alive());
  link.far.process().thaw();
  region.close(patience);
  EXPECT_TRUE(eventually([&] { return get.done(); }));
  EXPECT_TRUE(watched.eventually_freed());
}

TEST(ContextClose, CancelsTransfersAndWakesWaiters) {
  Link link({Path::network});
  Context& context = link.near.context;
  const View far = link.open(rows);
  link.far.process().freeze();
  const Transfer get = context.copy(link.near.view(rows), far);
  auto accepting = std::async(std::launch::async, [&] { context.accept(); });
  EXPECT_TRUE(stays_pending(get));
  context.close(patience);
  EXPECT_TRUE(get.done());
  EXPECT_TRUE(fails_with<Cancelled>(get));
  EXPECT_THROW(accepting.get(), Error);
  EXPECT_NO_THROW(context.close());
  EXPECT_THROW(context.allocate({1}, DType::uint8), Error);
}

using Outliving = WiredTest;

TEST_P(Outliving, ObjectsThrowOnceTheirContextIsGone) {
  std::optional<Link> link(std::in_place, GetParam());
  const Region near = link->near.region(rows);
  const View far = link->open(rows);
  const Peer peer = *far.peer();
  const Plan plan = link->near.context.plan(near, far);
  const Transfer finished = plan.start();
  ASSERT_TRUE(succeeds(finished));
  link.reset();

  EXPECT_TRUE(succeeds(finished));
  EXPECT_FALSE(finished.cancel());
  EXPECT_EQ(finished.lane(), GetParam().lane());
  EXPECT_EQ(far.select(0, 1).shape(), Shape{1000});
  EXPECT_FALSE(peer.connected());
  EXPECT_THROW(peer.open("name", patience), Error);
  EXPECT_THROW(contents(far), Error);
  EXPECT_THROW(near.share(), Error);
  EXPECT_THROW(plan.start().wait(patience), Error);
  EXPECT_NO_THROW(near.close());
}

INSTANTIATE_WIRED(Host, Outliving, host_wirings());
INSTANTIATE_WIRED(Gpu, Outliving, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

TEST(ContextMove, KeepsTheAddressAndClosesWhatItReplaces) {
  Context first;
  Context second;
  Context observer;
  const std::string address = first.address();
  const Peer replaced = observer.connect(second.address());
  second = std::move(first);
  EXPECT_EQ(second.address(), address);
  EXPECT_TRUE(observer.connect(address).connected());
  EXPECT_TRUE(eventually([&] { return !replaced.connected(); }));
}

using Descriptors = WiredTest;

TEST_P(Descriptors, StayFlatAndReturnToTheBaseline) {
  const auto exchange = [](Link& link, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (const Direction direction : directions) {
        link.copy(direction, link.near.view(rows), link.open(rows)).wait(patience);
      }
    }
  };
  const auto use_a_link = [&] {
    // One connection for data, since a second would be made whenever it first happened to be of use.
    Link link(GetParam(), {}, {.threads = 1});
    link.fill(1);
    exchange(link, 4);
    // Between machines, further rails and strands may yet come up.
    const std::ptrdiff_t warm = open_descriptors() + (Network::current() != nullptr ? 16 : 0);
    exchange(link, 30);
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= warm; }));
  };
  use_a_link();  // Starts the far process, and whatever the library keeps for the life of this one.
  const std::ptrdiff_t baseline = open_descriptors();
  for (int round = 0; round < 3; ++round) use_a_link();
  EXPECT_TRUE(eventually([&] { return open_descriptors() <= baseline; }))
      << open_descriptors() - baseline << " more";
}

INSTANTIATE_WIRED(Host, Descriptors, host_wirings());

TEST(DepartedPeers, LeaveNoDescriptors) {
  Context context;
  FarSite far;
  const std::string token = context.allocate({1000}, DType::uint8).share();
  const auto visit = [&] {
    far.call(
        [](Site&, const std::string& shared) {
          for (const Lane lane : {Lane::shm, Lane::tcp}) {
            Context visitor({.lanes = {{lane}}});
            contents(visitor.open(shared, patience));
          }
        },
        token);
    for (int lost = 0; lost < 2; ++lost) ASSERT_TRUE(context.next_event(patience));
  };
  visit();
  const std::ptrdiff_t baseline = open_descriptors();
  for (int round = 0; round < 10; ++round) visit();
  EXPECT_TRUE(eventually([&] { return open_descriptors() <= baseline; }))
      << open_descriptors() - baseline << " more";
}

TEST(PlainCopyAlone, OpensNoSocket) {
  EXPECT_EQ(Process().call([] {
    const std::ptrdiff_t before = open_descriptors();
    Bytes src = random_bytes(8 * mib, 1);
    Bytes dst(src.size());
    copy({.data = dst.data(), .shape = {8 * mib}}, {.data = src.data(), .shape = {8 * mib}});
    return dst == src ? open_descriptors() - before : -1;
  }),
            0);
}

using GpuLifetime = GpuTest;

TEST_F(GpuLifetime, HostWorkDoesNotInitialiseCuda) {
  EXPECT_FALSE(Process().call([] {
    gpu::initialised();  // Loads the driver, as importing a framework does.
    Link link({Path::two_contexts, Memory::pageable, Memory::allocated});
    link.near.context.copy(link.near.view(rows), link.open(rows)).wait(patience);
    return gpu::initialised();
  }));
}

TEST_F(GpuLifetime, NoCallLeavesAContextCurrent) {
  Link link({Path::cuda_ipc, Memory::gpu_allocated, Memory::gpu});
  const View near = link.near.view(rows);
  ASSERT_TRUE(succeeds(link.near.context.copy(near, link.open(rows))));
  link.near.context.revoke(near.share());
  contents(near);
  EXPECT_FALSE(gpu::has_current_context());
}

TEST_F(GpuLifetime, PlansAndTokensFailOnceTheirMemoryIsReplaced) {
  Site site(Memory::gpu);
  FarSite far(Place::other_process, Memory::gpu);
  std::shared_ptr<void> memory = gpu::allocate(4 * mib);
  const Region region = site.context.register_memory(memory.get(), 1000);
  EXPECT_EQ(region.device(), Device::cuda());
  const Plan plan = site.context.plan(region, site.view(tensor_at(0, {1000})));
  const std::string token = region.share();
  ASSERT_TRUE(succeeds(plan.start()));

  memory.reset();
  memory = gpu::allocate(4 * mib);  // Most likely at the same address.
  gpu::set(memory.get(), 7, 1000);
  EXPECT_TRUE(throws<Revoked>([&] { plan.start().wait(patience); }));
  EXPECT_TRUE(far.call(
      [](Site& reader, const std::string& stale) -> bool {
        return throws<Revoked>([&] { contents(reader.context.open(stale, patience)); });
      },
      token));
  EXPECT_TRUE(same_bytes(contents(site.context.register_memory(memory.get(), 1000)), Bytes(1000, 7)));
}

TEST_F(GpuLifetime, APeerSeesNewMemoryAtAnOldAddress) {
  Context context;
  FarSite far(Place::other_process, Memory::gpu);
  for (std::uint8_t value = 1; value <= 3; ++value) {
    const std::shared_ptr<void> memory = gpu::allocate(4 * mib);
    gpu::set(memory.get(), value, 1000);
    const Region region = context.register_memory(memory.get(), 1000);
    const Bytes seen = far.fetch(region.share());
    EXPECT_TRUE(same_bytes(seen, Bytes(1000, value)));
    region.close(patience);
  }
}

}  // namespace
}  // namespace peerlane::test
