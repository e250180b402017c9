// A connected peer that sends damaged frames and scribbles over what it shares. The damage is seeded.

#include <unistd.h>

#include "guarded_owner.hpp"
#include "intruder.hpp"
#include "messaging/envelope_ring.hpp"
#include "sample_messages.hpp"

namespace peerlane::test {
namespace {

using namespace std::chrono_literals;
using Frames = std::vector<wire::Frame>;
/// Only a call that hangs takes so long.
constexpr Seconds patience = 60s;

/// It may fail, but it must end.
testing::AssertionResult ends(const Transfer& transfer) {
  const os::Deadline deadline = os::deadline_after(patience);
  return testing::AssertionResult(os::poll_until(deadline, [&] { return transfer.done(); }));
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "there was no error";
}

class HostilePeer : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(victim.is_unharmed());
    EXPECT_TRUE(victim.serves(honest));
  }

  /// What an honest owner would answer the victim with.
  Frames answer_to(std::uint64_t request, const wire::Region& region = sample_region()) const {
    return {wire::to_frame(wire::LeaseTable{leases.fd()}),
            wire::to_frame(wire::Offer{Lane::shm, 1, sample_address, sample_bytes, {}, bait.fd()}),
            wire::to_frame(region),
            wire::to_frame(
                wire::Opened{request, 1, {}, true, false, wire::LeaseSlot(), {{"", 1, sample_selection()}}})};
  }

  static void send_all(Intruder& intruder, const Frames& frames) {
    for (const wire::Frame& frame : frames) intruder.send(frame);
    intruder.flush();
  }

  /// Has the victim copy both ways, if it has accepted a view.
  void use_answer(const Intruder& intruder, std::vector<Transfer>& transfers) {
    try {
      const View far = View(intruder.answer_taken()).reshape({-1}).view(DType::uint8);
      const View near = victim.writable.slice(0, 0, static_cast<std::int64_t>(far.nbytes()));
      transfers.push_back(victim.context.copy(near, far));
      transfers.push_back(victim.context.copy(far, near));
    } catch (const Error&) {                  // NOLINT(bugprone-empty-catch): the victim may refuse
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): likewise
    }
  }

  const QuietLog quiet;
  GuardedOwner victim{{.peer_timeout = patience}};
  Context honest{{.lanes = std::vector{Lane::tcp}, .peer_timeout = patience}};
  const os::SharedMemory bait{"bait", sample_bytes};
  const shares::LeaseTable leases{os::Process()};
  Vandal vandal{1};
};

TEST_F(HostilePeer, SendsADamagedFrameOfEveryType) {
  const Frames samples = sample_frames();
  int dropped = 0;
  for (std::size_t round = 0; round < 12 * samples.size(); ++round) {
    Intruder intruder(victim.context);
    // Something of each kind is under way.
    std::vector transfers{intruder.peer().recv(victim.writable.slice(0, 0, 64)),
                          intruder.peer().send(victim.writable)};
    send_all(intruder, {wire::to_frame(intruder.opening(victim.read_only_token))});
    const Frames answer = answer_to(intruder.be_asked());
    if (vandal.below(2) == 0) send_all(intruder, answer);

    wire::Frame frame = samples[round % samples.size()];
    if (round >= samples.size()) vandal.mutate(frame.body);
    if (vandal.below(2) == 0) frame.attached = bait.fd();
    intruder.send(frame);
    dropped += intruder.flush() ? 0 : 1;
    use_answer(intruder, transfers);
    intruder.hang_up();
    for (const Transfer& transfer : transfers) ASSERT_TRUE(ends(transfer)) << "round " << round;
  }
  EXPECT_GT(dropped, 0);
}

TEST_F(HostilePeer, DescribesItsMemoryWrongly) {
  std::size_t copies = 0;
  for (int round = 0; round < 600; ++round) {
    Intruder intruder(victim.context);
    Frames answer = answer_to(intruder.be_asked());
    vandal.mutate(answer[1 + vandal.below(3)].body);
    send_all(intruder, answer);
    std::vector<Transfer> transfers;
    use_answer(intruder, transfers);
    intruder.hang_up();
    for (const Transfer& transfer : transfers) ASSERT_TRUE(ends(transfer)) << "round " << round;
    copies += transfers.size();
  }
  EXPECT_GT(copies, 0);
}

TEST_F(HostilePeer, CannotPassOneKindOfMemoryOffAsTheOther) {
  for (const Lane lane : {Lane::shm, Lane::cuda_ipc}) {
    Intruder intruder(victim.context);
    wire::Region region = sample_region();
    if (lane == Lane::shm) region.gpu.emplace();
    intruder.send(wire::Offer{lane, 1, sample_address, sample_bytes, {}, bait.fd()});
    intruder.send(region);
    EXPECT_FALSE(intruder.flush()) << to_string(lane);
  }
}

TEST_F(HostilePeer, CannotHaveItsAddressesUsedWithoutAMapping) {
  Intruder intruder(victim.context);
  send_all(intruder, answer_to(intruder.be_asked()));
  const View far = intruder.answer_taken();
  EXPECT_EQ(bytes_of(far).size(), far.nbytes());
  // It leaves the lease open, which no honest owner does.
  send_all(intruder, {wire::to_frame(wire::ForgetRegion{1})});
  EXPECT_THROW(bytes_of(far), Revoked);
}

TEST_F(HostilePeer, CannotLeaseByMessageOnOneMachine) {
  Intruder intruder(victim.context);
  Frames answer = answer_to(intruder.be_asked());
  auto opened = wire::from_frame<wire::Opened>(answer.back());
  opened.leased_by_message = true;
  answer.back() = wire::to_frame(opened);
  send_all(intruder, answer);
  EXPECT_NE(error_of([&] { intruder.answer_taken(); }).find("not peerlane's protocol"), std::string::npos);
}

TEST_F(HostilePeer, CannotPileUpOffers) {
  Intruder intruder(victim.context);
  for (std::uint64_t id = 0; id <= layout::max_segments; ++id)
    intruder.send(wire::Offer{Lane::shm, id, id, 1});
  EXPECT_FALSE(intruder.flush());
  EXPECT_NE(victim.context.next_event(patience).value().data.find("limit of 65536"), std::string::npos);
}

TEST_F(HostilePeer, HasItsWordsMadePrintable) {
  const std::string words = "<\x1b[2J\xc2\x9b\n\xff>";
  const std::string shown = R"(<?[2J????>)";
  Intruder refusing(victim.context);
  send_all(refusing, {wire::to_frame(wire::NotOpened{refusing.be_asked(), {os::Failure::Kind{200}, words}})});
  EXPECT_EQ(error_of([&] { refusing.answer_taken(); }), shown);

  Intruder hindering(victim.context);
  wire::Region region = sample_region();
  region.obstacle = words;
  send_all(hindering, answer_to(hindering.be_asked(), region));
  const View far = View(hindering.answer_taken()).reshape({-1});
  const Plan plan = victim.context.plan(victim.writable.slice(0, 0, far.shape()[0]), far);
  EXPECT_NE(to_string(plan.route()).find(shown), std::string::npos);
}

TEST_F(HostilePeer, SendsDamagedRequestsOnADataChannel) {
  Context visitor({.peer_timeout = patience});
  const std::array<View, 2> fars{visitor.open(victim.read_only_token), visitor.open(victim.writable_token)};
  const peers::SharedPeer& peer = share_of(fars[0]).peer;
  std::vector<std::byte> received(GuardedOwner::quarter);
  const auto operand_of = [](auto& bytes) {
    return copier::Operand::of(std::as_writable_bytes(std::span(bytes)), route::Residence::pageable);
  };

  const copier::Stop never = [] { return false; };
  // True if the owner has served it.
  const auto exchange = [&](transfer::Link& link, const wire::Frame& frame) {
    std::string bytes = frame.on_the_wire();
    link.move(transfer::Link::Flow::out, operand_of(bytes), {0, bytes.size()}, never);
    const auto request = wire::from_frame<wire::ChunkRequest>(frame);
    if (request.bytes > received.size()) throw Error("this side hangs up in mid-chunk");
    if (request.direction == route::Direction::put) link.skip(transfer::Link::Flow::out, request.bytes);
    if (link.receive<wire::Verdict>().failure) return false;
    if (request.direction == route::Direction::put) return true;
    link.move(transfer::Link::Flow::in, operand_of(received), {0, request.bytes}, never);
    EXPECT_EQ(std::ranges::count(std::span(received).first(request.bytes), std::byte{GuardedOwner::secret}),
              0);
    return !link.receive<wire::Verdict>().failure;
  };

  for (const Lane lane : {Lane::tcp, Lane::shm}) {
    std::optional<transfer::Link> link;
    int served = 0;
    for (int round = 0; round < 1000; ++round) {
      if (!link) link.emplace(detail::Access::of(fars[0]).core->client.open_link(peer, lane));
      wire::ChunkRequest request{static_cast<route::Direction>(vandal.below(2)),
                                 1,
                                 0,
                                 16,
                                 {{share_of(fars[vandal.below(2)]).id, 0, sample_steps()}}};
      request.targets[0].steps.resize(vandal.below(sample_steps().size() + 1));
      wire::Frame frame = wire::to_frame(request);
      vandal.mutate(frame.body);
      try {
        served += exchange(*link, frame) ? 1 : 0;
      } catch (const Error&) {
        link.reset();
      }
    }
    EXPECT_GT(served, 0);
    EXPECT_FALSE(peer->is_lost());
  }
}

TEST_F(HostilePeer, ScribblesOverTheRingsOfADataChannel) {
  // Both ends' counters, and the start of what the asker sends.
  constexpr std::size_t counters = 256;
  constexpr std::size_t first_requests = 4096 + 256;
  Context visitor({.peer_timeout = patience});
  const auto scribble_during = [&](const View& far, route::Direction direction) {
    transfer::Link link = detail::Access::of(far).core->client.open_link(share_of(far).peer, Lane::shm);
    // Once it has answered, the owner has closed its own descriptor of the rings.
    link.send(wire::ChunkRequest());
    link.receive<wire::Verdict>();
    link.send(wire::ChunkRequest{direction, 1, 0, GuardedOwner::quarter, {{share_of(far).id, 0, {}}}});
    if (direction == route::Direction::get) link.receive<wire::Verdict>();
    for (int again = 0; again < 4; ++again) {
      vandal.scribble(memfds_named("peerlane-ring").at(0), again % 2 == 0 ? counters : first_requests);
      char bell = 0;
      const iovec buffer{&bell, 1};
      error_of([&] { link.channel().socket().send_some({&buffer, 1}, nullptr); });
    }
  };
  for (int round = 0; round < 100; ++round) {
    const std::string token = victim.writable.share({.writable = true});
    scribble_during(visitor.open(token), static_cast<route::Direction>(round % 2));
    // The link lets go of the share, and so of the bytes that the next round uses.
    ASSERT_TRUE(victim.context.revoke(token));
  }
}

TEST_F(HostilePeer, ScribblesOverTheEnvelopeRings) {
  // Where the receiver has got to, whether it wants a bell, and the first envelopes.
  constexpr std::size_t in_use = 512;
  int delivered = 0;
  for (int round = 0; round < 200; ++round) {
    Intruder intruder(victim.context);
    const View buffer = victim.writable.slice(0, 0, 64);
    std::vector transfers{intruder.peer().send(buffer)};
    vandal.scribble(intruder.await<wire::EnvelopeRing>().attached->get(), in_use);
    for (int i = 0; i < 4; ++i)
      transfers.push_back(intruder.peer().send(victim.writable.slice(0, 0, 64 << 10)));

    messaging::EnvelopeRing ring;
    ring.write({1, 0, wire::Envelope::Kind::letter, "a letter"});
    ring.write(
        {2, 0, wire::Envelope::Kind::parcel, wire::encode(wire::Parcel{1, 16, {}, 8, wire::Parcel::Flag()})});
    ring.write({3, 0, wire::Envelope::Kind::broken, "a failure"});
    vandal.scribble(ring.fd()->get(), in_use);
    const Transfer first = intruder.peer().recv(buffer);
    for (const Transfer& next : {first, intruder.peer().recv(victim.writable.slice(0, 64, 128)),
                                 intruder.peer().recv(victim.writable.slice(0, 128, 192))})
      transfers.push_back(next);
    send_all(intruder, {wire::to_frame(wire::EnvelopeRing{ring.fd()}), wire::to_frame(wire::Bell())});
    intruder.hang_up();
    for (const Transfer& transfer : transfers) ASSERT_TRUE(ends(transfer)) << "round " << round;
    delivered += first.error() ? 0 : 1;
  }
  EXPECT_GT(delivered, 0);
}

TEST_F(HostilePeer, ScribblesOverItsLeases) {
  constexpr std::size_t in_use = 64;
  Intruder intruder(victim.context);
  intruder.send(intruder.opening(victim.read_only_token));
  const os::SharedFd table = intruder.await<wire::LeaseTable>().attached;
  std::vector<std::string> tokens;
  int held_up = 0;
  for (int round = 0; round < 100; ++round) {
    tokens.push_back(victim.writable.share());
    send_all(intruder, {wire::to_frame(intruder.opening(tokens.back()))});
    vandal.scribble(table->get(), in_use);
    try {
      victim.context.revoke(tokens.back(), Seconds(0));
    } catch (const StillInUse&) {
      ++held_up;
    }
  }
  // It can only claim to be in mid-copy, as a frozen peer would be.
  EXPECT_GT(held_up, 0);
  EXPECT_TRUE(victim.serves(honest));
  const std::string zeros(in_use, '\0');
  ASSERT_EQ(::pwrite(table->get(), zeros.data(), zeros.size(), 0), std::ssize(zeros));
  for (const std::string& token : tokens) EXPECT_NO_THROW(victim.context.revoke(token));
}

}  // namespace
}  // namespace peerlane::test
