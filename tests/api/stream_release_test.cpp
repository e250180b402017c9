// Whatever becomes of a transfer, its stream goes on.

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize small{16 * kib, 1};
const Selection bytes = tensor_at(64, {4000});

using StreamRelease = StreamedTest;

TEST_P(StreamRelease, CancelLeavesTheMemoryAlone) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Signal unraised = link.near.context.signal();
  const Transfer never = unraised.when(1);
  for (const Direction direction : directions) {
    SCOPED_TRACE(direction);
    const Transfer transfer = link.queue_around([&] {
      return link.copy(direction, near, far, {.after = After{never}, .stream = link.stream.cuda()});
    });
    EXPECT_TRUE(link.stream.stays_busy());
    EXPECT_TRUE(transfer.cancel(patience));
    EXPECT_TRUE(link.ends_as_modelled());
  }
}

TEST_P(StreamRelease, AFailedDependencyMovesNothingAndRaisesNothing) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Signal landed = link.near.context.signal();
  const Transfer doomed = landed.when(1);
  const Transfer get = link.queue_around([&] {
    return link.copy(Direction::get, near, far,
                     {.after = After{doomed}, .stream = link.stream.cuda(), .signal = landed});
  });
  EXPECT_TRUE(doomed.cancel(patience));
  EXPECT_TRUE(link.ends_as_modelled());
  EXPECT_THROW(get.wait(patience), Error);
  EXPECT_TRUE(get.done());
  EXPECT_EQ(landed.value(), 0U);
}

TEST_P(StreamRelease, ClosingTheContext) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Signal unraised = link.near.context.signal();
  const Transfer never = unraised.when(1);
  const Transfer get = link.queue_around([&] {
    return link.copy(Direction::get, near, far, {.after = After{never}, .stream = link.stream.cuda()});
  });
  EXPECT_TRUE(link.stream.stays_busy());
  link.near.context.close(patience);
  EXPECT_TRUE(fails_with<Cancelled>(get));
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, StreamRelease, direct_wirings() + staged_wirings());

using FarStreamRelease = StreamedTest;

TEST_P(FarStreamRelease, ARevokedShare) {
  StreamedLink link(GetParam(), small);
  const std::string token = link.far.share(bytes);
  const View near = link.near.view(bytes);
  const View far = link.near.context.open(token, patience);
  EXPECT_TRUE(link.far.revoke(token));
  for (const Direction direction : directions) {
    EXPECT_TRUE(fails_with<Revoked>(
        link.queue_around([&] { return link.copy(direction, near, far, link.on_stream()); })));
    EXPECT_TRUE(link.ends_as_modelled());
  }
}

TEST_P(FarStreamRelease, APeerThatIsDeadAlready) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  link.far.process().kill();
  ASSERT_TRUE(link.near.context.next_event(patience));
  EXPECT_TRUE(fails_with<PeerLost>(
      link.queue_around([&] { return link.copy(Direction::get, near, far, link.on_stream()); })));
  EXPECT_TRUE(link.stream_saw_model());
}

INSTANTIATE_WIRED(Gpu, FarStreamRelease, gpu_wirings_between_processes());

using StagedStreamRelease = StreamedTest;

TEST_P(StagedStreamRelease, APeerThatDiesInMidCopy) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  link.far.process().freeze();
  const Transfer get = link.copy(Direction::get, near, far, link.on_stream());
  const Transfer put = link.copy(Direction::put, near, far, link.on_stream());
  EXPECT_TRUE(link.stream.stays_busy());
  link.far.process().kill();
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_TRUE(fails_with<PeerLost>(get));
  EXPECT_TRUE(fails_with<PeerLost>(put));
}

TEST_P(StagedStreamRelease, APeerThatFallsSilent) {
  StreamedLink link(GetParam(), small, {.peer_timeout = 1s});
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  link.far.process().freeze();
  const Transfer get = link.copy(Direction::get, near, far, link.on_stream());
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_THROW(get.wait(patience), Error);
  EXPECT_TRUE(get.done());
}

TEST_P(StagedStreamRelease, CancelInMidCopyAllowsNoLateWrite) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  // Making a data connection cannot be cancelled, so there is one already.
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far)));
  link.far.process().freeze();
  const Transfer get =
      link.queue_around([&] { return link.copy(Direction::get, near, far, link.on_stream()); });
  EXPECT_TRUE(link.stream.stays_busy());
  EXPECT_TRUE(get.cancel(patience));
  EXPECT_TRUE(link.stream.finishes());
  link.far.process().thaw();
  std::this_thread::sleep_for(moment);
  EXPECT_TRUE(link.ends_as_modelled());
}

TEST_P(StagedStreamRelease, CancelBeforeTheStreamGetsThere) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Selection other = tensor_at(8192, {4000});
  const View other_near = link.near.view(other);
  gpu::Stall stall(link.stream);
  EXPECT_TRUE(link.copy(Direction::put, near, far, link.on_stream()).cancel(patience));
  const Transfer get = link.queue_around([&] {
    EXPECT_TRUE(link.copy(Direction::get, near, far, link.on_stream()).cancel(patience));
    // What the cancelled ones left on the stream must not act on this one's orders.
    return link.copy(Direction::get, other_near, far, link.on_stream());
  });
  stall.release();
  EXPECT_TRUE(succeeds(get));
  link.expect_copied(Direction::get, other, bytes);
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, StagedStreamRelease, staged_wirings());

using GpuDirectStream = GpuTest;

TEST_F(GpuDirectStream, AQueuedCopyHoldsItsShareAndCannotBeTakenBack) {
  StreamedLink link({Path::cuda_ipc, Memory::gpu, Memory::gpu}, small);
  const std::string token = link.far.share(bytes);
  const View near = link.near.view(bytes);
  const View far = link.near.context.open(token, patience);
  gpu::Stall stall(link.stream);
  const Transfer put =
      link.queue_around([&] { return link.copy(Direction::put, near, far, link.on_stream()); });
  EXPECT_TRUE(throws<StillInUse>([&] { put.cancel(moment); }));
  EXPECT_TRUE(revoke_is_held_up(link.far, token));
  stall.release();
  link.far.revoke(token);
  link.expect_copied(Direction::put, bytes, bytes);
  EXPECT_TRUE(link.ends_as_modelled());
  EXPECT_TRUE(eventually([&] { return put.done(); }));
}

}  // namespace
}  // namespace peerlane::test
