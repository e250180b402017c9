// While streams wait for a value, a GPU blocks much that looks unrelated. None of it may hang the library.

#include <algorithm>

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize small{17 * kib, 1};
constexpr std::int64_t stream_count = 32;
const Selection bytes = tensor_at(64, {4000});
const Selection rows = tensor_at(0, {stream_count, 256});

/// Whether the transfer ends, in success or with a `Timeout`.
testing::AssertionResult finishes_or_times_out(const Transfer& transfer) {
  if (!eventually([&] { return transfer.done(); })) return testing::AssertionFailure() << "it hangs";
  return transfer.error() ? fails_with<Timeout>(transfer) : testing::AssertionSuccess();
}

using GpuWaitingStream = GpuTest;

// Loading a kernel would wait for the stalled stream.
TEST_F(GpuWaitingStream, DoesNotHoldUpTheFirstCopiesOfAProcess) {
  FarSite fresh(Place::fresh_process, Memory::gpu, {}, small);
  EXPECT_TRUE(fresh.call([](Site& site) -> bool {
    const View first = site.view(bytes);
    const View second = site.view(tensor_at(8192, {4000}));
    Bytes host(first.nbytes());
    const View pageable = site.context.register_memory(host.data(), host.size());
    const gpu::Stream stalled;
    const gpu::Stream stream;
    const gpu::Stall stall(stalled);
    site.context.copy(second, first, {.stream = stream.cuda()}).wait(patience);
    site.context.copy(pageable, second, {.stream = stream.cuda()}).wait(patience);
    return stalled.stays_busy();
  }));
}

// A replay must not be what loads the kernels.
TEST_F(GpuWaitingStream, IsReleasedInAProcessThatHasRegisteredNoGpuMemory) {
  FarSite fresh(Place::fresh_process, Memory::pageable, {}, small);
  EXPECT_TRUE(fresh.call([](Site& site) -> bool {
    const gpu::Stream stream;
    const Signal signal = site.context.signal();
    const gpu::Graph graph(stream, [&] { signal.next(stream.cuda()); });
    graph.launch(stream);
    const bool waited = stream.stays_busy();
    signal.post();
    return waited && stream.finishes();
  }));
}

TEST_F(GpuWaitingStream, DoesNotHoldUpABlockingCopyThatIsInterrupted) {
  static const gpu::Stream* current = nullptr;
  const gpu::Stream stalled;
  current = &stalled;
  Site site(Memory::gpu, {}, small);
  Bytes host(100, 7);
  const Tensor from{
      .data = site.arena.pointer(0), .shape = {100}, .current_stream = [](int) { return current->get(); }};
  const gpu::Stall stall(stalled);
  set_interrupt_check([] { throw std::logic_error("interrupted"); });
  EXPECT_THROW(copy({.data = host.data(), .shape = {100}}, from), std::logic_error);
  set_interrupt_check(nullptr);
  EXPECT_EQ(host, Bytes(100, 7));
}

TEST_F(GpuWaitingStream, DoesNotHoldUpTheFreeingOfRegions) {
  Site site(Memory::gpu, {}, small);
  const View near = site.view(bytes);
  const gpu::Stream stalled;
  const gpu::Stall stall(stalled);
  for (const Device device : {Device::cuda(), Device::cpu()}) {
    const Region region = site.context.allocate(near.shape(), near.dtype(), device);
    EXPECT_TRUE(succeeds(site.context.copy(region, near)));
    region.close(patience);
  }
  EXPECT_TRUE(stalled.stays_busy());
}

using WaitingStream = StreamedTest;

TEST_P(WaitingStream, DoesNotHoldUpMappingUnmappingOrClosing) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const gpu::Stream stalled;
  Context other;
  const Signal release = other.signal();
  const Transfer stall = release.when(1, stalled.cuda());
  for (int round = 0; round < 2; ++round) {
    const std::string token = link.far.share(bytes);
    const View far = link.near.context.open(token, patience);
    EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far, link.on_stream())));
    EXPECT_TRUE(link.far.revoke(token));
  }
  EXPECT_TRUE(same_bytes(link.far.fetch(near.share()), reference_of(bytes).gather(link.far_model)));
  link.near.context.close(patience);
  EXPECT_TRUE(stalled.stays_busy());
  release.post();
  EXPECT_TRUE(stalled.finishes());
}

// The launches fill the stream and block, and each replay needs one of the library's own streams.
TEST_P(WaitingStream, TakesReplaysThatAreLaunchedFarAhead) {
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  const Signal landed = link.near.context.signal();
  const CopyOptions options{.stream = link.stream.cuda(), .signal = landed, .max_sms = 0};
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far, options)));
  const gpu::Graph graph(link.stream, [&] { link.copy(Direction::get, near, far, options); });
  for (int replay = 0; replay < 300; ++replay) graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  landed.wait(301, patience);
}

// A copy for each run would fill the stream's queue, and block the caller.
TEST_P(WaitingStream, TakesACopyOfThousandsOfRunsWithoutSms) {
  const Selection runs = tensor_at(0, {2000, 8}).take(0, scattered(1500, 2000, 1)).slice(1, 0, 5);
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(runs);
  const View far = link.open(runs);
  gpu::Stall stall(link.stream);
  const Transfer get = link.queue_around(
      [&] { return link.copy(Direction::get, near, far, {.stream = link.stream.cuda(), .max_sms = 0}); });
  stall.release();
  EXPECT_TRUE(succeeds(get));
  link.expect_copied(Direction::get, runs, runs);
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, WaitingStream, gpu_wirings_between_processes());

/// So many streams, each with work behind its wait, that the GPU runs nothing else.
class ManyWaitingStreams : public StreamedTest {
 protected:
  static void queue_work_behind(const gpu::Stream& stream, Link& link, std::int64_t index) {
    stream.set(link.near.arena.pointer(16 * kib + index), 1, 1);
  }

  /// Has the far site start a get of `rows`, into the 8 KiB after them, that raises the signal.
  static void start_reading(Link& link, const View& view, const Signal& signal) {
    link.far.call(
        [](Site& site, const std::string& token, const std::string& signal_token) {
          const Signal raised = site.context.open(signal_token, patience);
          const View near = site.view(tensor_at(8 * kib, rows.shape));
          site.kept = site.context.copy(near, site.context.open(token, patience), {.signal = raised});
        },
        view.share({.after = After{}}), signal.share());
  }

  static bool reading_ends(Link& link) {
    return link.far.call(
        [](Site& site) { return eventually([&] { return std::any_cast<Transfer&>(site.kept).done(); }); });
  }
};

TEST_P(ManyWaitingStreams, AreReleasedByAPeersPost) {
  Link link(GetParam(), small);
  const Signal signal = link.near.context.signal();
  const std::vector<gpu::Stream> streams(stream_count);
  std::vector<Transfer> waits;
  for (const gpu::Stream& stream : streams) {
    waits.push_back(signal.when(1, stream.cuda()));
    queue_work_behind(stream, link, std::ssize(waits));
  }
  EXPECT_TRUE(streams.front().stays_busy());
  link.far.call(
      [](Site& site, const std::string& token) {
        Signal(site.context.open(token, patience)).post().wait(patience);
      },
      signal.share());
  for (const gpu::Stream& stream : streams) EXPECT_TRUE(stream.finishes());
  for (const Transfer& wait : waits) EXPECT_TRUE(succeeds(wait));
}

TEST_P(ManyWaitingStreams, FinishTheirGetsWhileThePeerReads) {
  Link link(GetParam(), small);
  link.fill(1);
  const View near = link.near.view(rows);
  const View far = link.open(rows);
  const View unchanging = link.near.view(tensor_at(8 * kib, rows.shape));
  const Signal go = link.near.context.signal();
  const Signal read = link.near.context.signal();
  const std::vector<gpu::Stream> streams(stream_count);
  std::vector<Transfer> gets;
  for (const gpu::Stream& stream : streams) {
    const std::int64_t row = std::ssize(gets);
    gets.push_back(link.copy(Direction::get, near.select(0, row), far.select(0, row),
                             {.after = After{go.when(1)}, .stream = stream.cuda()}));
    queue_work_behind(stream, link, row);
  }
  start_reading(link, unchanging, read);
  go.post();
  for (const Transfer& get : gets) EXPECT_TRUE(succeeds(get));
  for (const gpu::Stream& stream : streams) EXPECT_TRUE(stream.finishes());
  read.wait(1, patience);
  EXPECT_TRUE(same_bytes(contents(near), reference_of(rows).gather(link.far_model)));
}

// Unless the peer can map the memory, its read needs this GPU, which waits for that read.
TEST_P(ManyWaitingStreams, ThatWaitForAPeersReadFinishOrTimeOut) {
  Link link(GetParam(), small, {.peer_timeout = 1s});
  const View near = link.near.view(rows);
  const Signal read = link.near.context.signal();
  const std::vector<gpu::Stream> streams(stream_count);
  std::vector<Transfer> waits;
  for (const gpu::Stream& stream : streams) {
    waits.push_back(read.when(1, stream.cuda()));
    queue_work_behind(stream, link, std::ssize(waits));
  }
  std::this_thread::sleep_for(moment);
  start_reading(link, near, read);
  // The reader has the same patience, and may be the first to give up.
  for (const Transfer& wait : waits) EXPECT_TRUE(finishes_or_times_out(wait) || fails_with<PeerLost>(wait));
  for (const gpu::Stream& stream : streams) EXPECT_TRUE(stream.finishes());
  EXPECT_TRUE(reading_ends(link));
}

// Each needs one of the library's own streams, which may get no turn.
TEST_P(ManyWaitingStreams, WithoutSmsFinishOrTimeOut) {
  Link link(GetParam(), small, {.peer_timeout = 1s});
  const View near = link.near.view(rows);
  const View far = link.open(rows);
  const Signal go = link.near.context.signal();
  const std::vector<gpu::Stream> streams(stream_count);
  std::vector<Transfer> gets;
  for (const gpu::Stream& stream : streams) {
    const std::int64_t row = std::ssize(gets);
    gets.push_back(link.copy(Direction::get, near.select(0, row), far.select(0, row),
                             {.after = After{go.when(1)}, .stream = stream.cuda(), .max_sms = 0}));
    queue_work_behind(stream, link, row);
  }
  std::this_thread::sleep_for(moment);
  go.post();
  for (const Transfer& get : gets) EXPECT_TRUE(finishes_or_times_out(get));
  for (const gpu::Stream& stream : streams) EXPECT_TRUE(stream.finishes());
}

INSTANTIATE_WIRED(Gpu, ManyWaitingStreams,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
