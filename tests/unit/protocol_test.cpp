// A context, as met by a peer that speaks the protocol by hand and does not keep to it.

#include <gtest/gtest.h>

#include <numeric>

#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using namespace std::chrono_literals;
using Kind = os::Failure::Kind;

class Protocol : public testing::Test {
 protected:
  os::SharedSocket dial() const {
    return std::make_shared<os::Socket>(os::connect_unix(peers::socket_name(ticket.context), os::never));
  }

  static wire::Frame exchange(const os::SharedSocket& socket, const wire::Frame& question) {
    wire::send_whole(*socket, question);
    return wire::await_frame(*socket,
                             [deadline = os::Clock::now() + 10s] { return os::Clock::now() > deadline; });
  }

  static os::Failure refusal(const wire::Frame& frame) {
    return wire::from_frame<wire::Refusal>(frame).failure;
  }

  wire::Proof proof_for(const wire::Frame& greeting, const wire::Challenge& challenge) const {
    const peers::Transcript transcript(ticket.secret, greeting, challenge);
    const wire::SigningKey key;
    return {
        transcript.dialler_proof(),
        {key.public_key(), key.sign(transcript.to_be_signed(true)), route::LaneSet::of(route::all_lanes)}};
  }

  /// The owner's first verdict on a request, over a data socket of the visitor's.
  std::optional<os::Failure> verdict_on(const wire::ChunkRequest& request) {
    const View far = visitor.open(token);
    const auto& [core, view] = detail::Access::of(far);
    transfer::Link link = core->client.open_link(view.share()->peer, Lane::tcp);
    link.send(request);
    if (request.direction == route::Direction::put) link.skip(transfer::Link::Flow::out, request.bytes);
    return link.receive<wire::Verdict>().failure;
  }

  std::vector<std::uint8_t> memory = std::vector<std::uint8_t>(100, 7);
  Context owner;
  Context visitor;
  Region region = owner.register_memory(memory.data(), memory.size());
  std::string token = region.slice(0, 0, 10).share();
  wire::Ticket ticket = wire::parse_token(token);
  wire::Hello hello{.target = ticket.context, .credential = ticket.share};
};

TEST_F(Protocol, AnotherVersionIsRefusedNamingBoth) {
  hello.oldest = 7;
  hello.newest = 9;
  const os::Failure failure = refusal(exchange(dial(), wire::to_frame(hello)));
  EXPECT_EQ(failure.kind, Kind::unsupported);
  EXPECT_NE(failure.message.find("7 to 9"), std::string::npos);
  EXPECT_NE(failure.message.find("1 to 1"), std::string::npos);
}

TEST_F(Protocol, ALaterVersionThatStillSpeaksOursIsAnsweredInOurs) {
  hello.newest = 9;
  EXPECT_EQ(wire::from_frame<wire::Challenge>(exchange(dial(), wire::to_frame(hello))).version, 1);
}

TEST_F(Protocol, AProofHoldsForOneChallengeOnly) {
  const wire::Frame greeting = wire::to_frame(hello);
  const os::SharedSocket first = dial();
  const auto challenge = wire::from_frame<wire::Challenge>(exchange(first, greeting));
  const wire::Proof proof = proof_for(greeting, challenge);
  EXPECT_EQ(exchange(first, wire::to_frame(proof)).type, wire::Type::welcome);

  const os::SharedSocket replay = dial();
  exchange(replay, greeting);
  EXPECT_EQ(refusal(exchange(replay, wire::to_frame(proof))).kind, Kind::access_denied);
}

TEST_F(Protocol, ATokenHolderCannotGoByAnothersId) {
  const wire::Frame greeting = wire::to_frame(hello);
  const os::SharedSocket socket = dial();
  wire::Proof proof = proof_for(greeting, wire::from_frame<wire::Challenge>(exchange(socket, greeting)));
  proof.introduction.key =
      detail::Access::of<View>(visitor.allocate({1}, DType::uint8)).core->identity.key.public_key();
  const os::Failure failure = refusal(exchange(socket, wire::to_frame(proof)));
  EXPECT_EQ(failure.kind, Kind::access_denied);
  EXPECT_NE(failure.message.find("not its own"), std::string::npos);
}

TEST_F(Protocol, OneTokensSecretOpensNoOtherShare) {
  wire::Ticket forged = ticket;
  forged.share = wire::parse_token(region.share()).share;
  EXPECT_THROW(visitor.open(wire::to_text(forged)), AccessDenied);
  visitor.open(token);
  EXPECT_THROW(visitor.open(wire::to_text(forged)), AccessDenied);
  forged.share = wire::Ticket::address;
  EXPECT_THROW(visitor.connect(wire::to_text(forged)), AccessDenied);
}

TEST_F(Protocol, AStrangerIsRefusedAndOthersGoOn) {
  EXPECT_EQ(exchange(dial(), {wire::Type{0x20544547}, "/metrics HTTP/1.1"}).type, wire::Type::refusal);
  EXPECT_EQ(View(visitor.open(token)).nbytes(), 10);
}

TEST_F(Protocol, AServedPeerCannotReachPastItsView) {
  using enum route::Direction;
  const std::uint64_t unopened = wire::parse_token(region.share({.writable = true})).share;
  const wire::Target whole{ticket.share, 0, {}};
  EXPECT_FALSE(verdict_on({get, 1, 0, 10, {whole}}));

  EXPECT_EQ(verdict_on({get, 1, 5, 6, {whole}}).value().kind, Kind::access_denied);
  EXPECT_EQ(verdict_on({put, 1, 0, 10, {whole}}).value().kind, Kind::access_denied);
  EXPECT_EQ(verdict_on({put, 1, 0, 10, {{unopened, 0, {}}}}).value().kind, Kind::access_denied);
  EXPECT_TRUE(verdict_on({get, 1, 0, 1, {{ticket.share, 0, {{layout::Step::Kind::take, {0, 10}}}}}}));
  EXPECT_TRUE(verdict_on({get, 1, 0, 1, {{ticket.share, 1, {}}}}));
  EXPECT_EQ(memory, std::vector<std::uint8_t>(100, 7));
}

/// The same bytes again and again, by a few short steps.
View doubled(View view, int times) {
  for (int i = 0; i < times; ++i) view = view.reshape({1, -1}).take(0, std::array<std::int64_t, 2>{});
  return view.reshape({-1});
}

TEST_F(Protocol, AFewStepsCannotHaveAnOwnerBuildTableAfterTable) {
  std::vector<std::uint8_t> more(1 << 16);
  token = owner.register_memory(more.data(), more.size()).share();
  std::vector<int> reversed(16);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const View tangled = doubled(View(visitor.open(token)).reshape(Shape(16, 2)).permute(reversed), 11);
  wire::Target target = detail::Access::of(tangled).view.target();
  target.steps.push_back({layout::Step::Kind::slice, {0, 0, 3 * layout::max_table_entries, 3}});
  const os::Failure failure = verdict_on({route::Direction::get, 1, 0, 1, {target}}).value();
  EXPECT_NE(failure.message.find("together need more separate offsets"), std::string::npos);
  owner.revoke(token);
}

TEST_F(Protocol, AnHonestCopyThatItsOwnerWouldRefuseThrowsAtOnce) {
  constexpr std::int64_t entries = 1 << 20;
  Context served({.lanes = std::vector{Lane::tcp}});
  // The owner would build that table for each pair.
  const View source = doubled(served.open(token), 20).slice(0, 0, 3 * entries, 3).select(0, 1);
  const Region near = served.allocate({wire::max_served_effort / entries + 1}, DType::uint8);
  std::vector<View> destinations;
  destinations.reserve(near.nbytes());
  for (std::int64_t i = 0; i < near.shape()[0]; ++i) destinations.push_back(near.select(0, i));
  EXPECT_NO_THROW(served.copy(destinations[0], source).wait());
  EXPECT_THROW(served.copy(destinations, std::vector(destinations.size(), source)), Unsupported);
}

TEST_F(Protocol, AViewOfAListCostsItsOwnerAnAddressForEachTensor) {
  const std::vector<Tensor> tensors(1000, {memory.data(), {1}, DType::uint8});
  const View far = visitor.open(owner.register_memory(tensors).share());
  EXPECT_EQ(detail::Access::of(far).view.target().effort, tensors.size());
}

TEST_F(Protocol, ARangeOfBytesDoesNotCountFromTheEnd) {
  const shares::View& view = detail::Access::of<View>(region).view;
  EXPECT_EQ(view.bytes(90, 10).selection().nbytes(), 10);
  EXPECT_THROW(view.bytes(std::uint64_t{0} - 10, 5), std::out_of_range);
  EXPECT_THROW(view.bytes(95, 10), std::out_of_range);
}

}  // namespace
}  // namespace peerlane
