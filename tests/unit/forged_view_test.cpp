// A peer that has a token, and asks its owner for more than the token gives: on every lane that is served.

#include "guarded_owner.hpp"
#include "lanes/rdma/channel.hpp"
#include "transfer/serving/relay.hpp"
#include "wire/rdma_messages.hpp"

namespace peerlane::test {
namespace {

constexpr std::int64_t quarter = GuardedOwner::quarter;

struct Way {
  const char* name;
  Lane lane;
  /// Of each copy. On rdma it decides the carriage.
  std::int64_t bytes;
};

std::ostream& operator<<(std::ostream& out, const Way& way) { return out << way.name; }

class ForgedView : public testing::TestWithParam<Way> {
 protected:
  using Forgery = std::function<void(shares::FarShare&)>;

  void SetUp() override {
    if ((lane == Lane::rdma || lane == Lane::cuda_ipc) && std::getenv("PEERLANE_TEST_SIMULATED") == nullptr)
      GTEST_SKIP() << "ctest runs it on the simulated driver or verbs";
    owner.emplace(options, device);
    near = filled(visitor, GetParam().bytes, 0, device);
  }

  void TearDown() override {
    if (!owner) return;
    EXPECT_TRUE(owner->is_unharmed());
    EXPECT_EQ(std::ranges::count(bytes_of(*near), GuardedOwner::secret), 0);
    EXPECT_TRUE(owner->serves(visitor));
  }

  /// What the token opens, as the visitor likes to remember it. Without its lease, every copy is served.
  View forged(
      const std::string& token, const Forgery& forge = [](auto&) {}) {
    const View far = visitor.open(token);
    const auto share = std::make_shared<shares::FarShare>(share_of(far));
    share->lease.reset();
    forge(*share);
    return detail::Access::make<View>(detail::ViewHandle{
        detail::Access::of(far).core, {share, static_cast<std::uint32_t>(share->entries.size() - 1)}});
  }

  /// As many bytes as a copy takes.
  static View part(const View& far, std::int64_t from = 0) {
    return far.slice(0, from, from + GetParam().bytes);
  }

  transfer::Link link_to(const View& far) const {
    return detail::Access::of(far).core->client.open_link(share_of(far).peer, lane);
  }

  void get(const View& far) { visitor.copy(*near, far).wait(); }
  void put(const View& far) { visitor.copy(far, *near).wait(); }

  const QuietLog quiet;
  const Lane lane = GetParam().lane;
  const Device device = lane == Lane::cuda_ipc ? Device::cuda(0) : Device::cpu();
  /// Within one process no copy is routed by `cuda_ipc`.
  const Options options{.lanes = lane == Lane::cuda_ipc ? std::vector{lane, Lane::local} : std::vector{lane}};
  std::optional<GuardedOwner> owner;
  Context visitor{options};
  std::optional<Region> near;
};

TEST_P(ForgedView, IsServedWhileItKeepsToTheShare) {
  const Transfer transfer =
      visitor.copy(*near, part(forged(owner->read_only_token), quarter - GetParam().bytes));
  transfer.wait();
  EXPECT_EQ(transfer.lane(), lane);
  EXPECT_EQ(transfer.route().method.find("mapped"), std::string::npos);
  EXPECT_EQ(bytes_of(*near), std::vector(GetParam().bytes, GuardedOwner::readable));
}

TEST_P(ForgedView, CannotWriteThroughAReadOnlyShare) {
  EXPECT_THROW(put(part(forged(owner->read_only_token, [](auto& share) { share.writable = true; }))),
               AccessDenied);
}

TEST_P(ForgedView, CannotReachPastTheEndOfItsShare) {
  const Forgery doubled = [](shares::FarShare& share) {
    layout::Selection& selection = share.entries[0].selection;
    selection.shape = {2 * quarter};
    selection.layout = layout::Layout::contiguous(selection.layout.origin, 2 * quarter);
  };
  for (const std::int64_t from : {quarter - GetParam().bytes + 1, quarter}) {
    EXPECT_THROW(put(part(forged(owner->writable_token, doubled), from)), AccessDenied);
    EXPECT_THROW(get(part(forged(owner->read_only_token, doubled), from)), AccessDenied);
  }
  const std::array<std::int64_t, 1> beyond{quarter};
  const std::array lengths{GetParam().bytes};
  EXPECT_THROW(put(forged(owner->writable_token, doubled).pieces(beyond, lengths)), Error);
  EXPECT_THROW(get(forged(owner->read_only_token, doubled).pieces(beyond, lengths)), Error);
}

TEST_P(ForgedView, CannotNameAShareOrAnEntryThatItHasNotOpened) {
  const std::uint64_t whole = wire::parse_token(owner->region.share({.writable = true})).share;
  const View unopened = part(forged(owner->writable_token, [&](auto& share) { share.id = whole; }));
  EXPECT_THROW(put(unopened), AccessDenied);
  EXPECT_THROW(get(unopened), AccessDenied);
  const View second =
      part(forged(owner->writable_token, [](auto& share) { share.entries.push_back(share.entries[0]); }));
  EXPECT_THROW(put(second), Error);
  EXPECT_THROW(get(second), Error);
}

constexpr Way one_sided{"rdma_one_sided", Lane::rdma, quarter / 2};

INSTANTIATE_TEST_SUITE_P(Served, ForgedView,
                         testing::Values(Way{"tcp", Lane::tcp, 4096}, Way{"shm", Lane::shm, 4096},
                                         Way{"rdma_in_channel", Lane::rdma, 4096},
                                         Way{"rdma_packed", Lane::rdma, 64 << 10}, one_sided),
                         testing::PrintToStringParamName());

using RelayedRequest = ForgedView;

TEST_P(RelayedRequest, KeepsToItsShareAndItsBuffer) {
  using enum route::Direction;
  using Kind = os::Failure::Kind;
  const View far = visitor.open(owner->read_only_token);
  const wire::Target read_only{share_of(far).id, 0, {}};
  const wire::Target writable{share_of(visitor.open(owner->writable_token)).id, 0, {}};
  const wire::Target unopened{wire::parse_token(owner->region.share({.writable = true})).share, 0, {}};
  transfer::Link link = link_to(far);
  const transfer::Relay relay = transfer::Relay::propose(link, 0).relay.value();
  const auto verdict_on = [&](const wire::ChunkRequest& request) {
    link.send(request);
    return link.receive<wire::Verdict>().failure;
  };

  EXPECT_FALSE(verdict_on({get, 1, quarter - 16, 16, {read_only}}));
  const Region buffer = visitor.register_memory(reinterpret_cast<void*>(relay.block()->address()), 16);
  EXPECT_EQ(bytes_of(buffer), std::vector(16, GuardedOwner::readable));
  EXPECT_FALSE(verdict_on({put, 2, 0, 16, {writable}}));

  EXPECT_EQ(verdict_on({get, 3, quarter - 15, 16, {read_only}}).value().kind, Kind::access_denied);
  EXPECT_EQ(verdict_on({put, 4, quarter - 15, 16, {writable}}).value().kind, Kind::access_denied);
  EXPECT_EQ(verdict_on({put, 5, 0, 16, {read_only}}).value().kind, Kind::access_denied);
  EXPECT_EQ(verdict_on({put, 6, 0, 16, {unopened}}).value().kind, Kind::access_denied);
  // The view that the owner remembers was admitted for a get.
  EXPECT_FALSE(verdict_on({get, 7, 0, 16, {read_only}}));
  EXPECT_TRUE(verdict_on({put, 7, 0, 16}));
  EXPECT_TRUE(verdict_on({get, 8, 0, relay.size() + 1, std::vector(relay.size() / quarter + 1, read_only)}));
}

INSTANTIATE_TEST_SUITE_P(Served, RelayedRequest, testing::Values(Way{"cuda_ipc", Lane::cuda_ipc, 16}),
                         testing::PrintToStringParamName());

using RdmaKey = ForgedView;

TEST_P(RdmaKey, ForAGetDoesNotWrite) {
  const View far = visitor.open(owner->read_only_token);
  transfer::Link link = link_to(far);
  link.send(wire::ChunkRequest{
      route::Direction::get, 1, 0, quarter, {{share_of(far).id, 0, {}}}, true, wire::Carriage::one_sided});
  const wire::Room room = link.receive<wire::Admission>().keys.at(0);

  lanes::rdma::Connection& connection =
      static_cast<lanes::rdma::QueuePairChannel&>(link.channel()).connection();
  const shares::Region& zeros = *detail::Access::of<View>(*near).view.region();
  const layout::Address source = zeros.segments().addresses[0];
  const verbs::Key key = zeros.key_at(*connection.port().device, 0, source, verbs::Access::near_read);
  const verbs::Request write{verbs::Request::Kind::write, source,  key.near, 8,
                             room.address + 2 * quarter,  room.key};
  connection.post_chain({&write, 1});
  EXPECT_THROW(
      connection.await(os::never, [](const auto& so_far) { return so_far.completed == so_far.posted; }),
      PeerLost);
}

INSTANTIATE_TEST_SUITE_P(Served, RdmaKey, testing::Values(one_sided), testing::PrintToStringParamName());

}  // namespace
}  // namespace peerlane::test
