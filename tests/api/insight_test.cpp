// What the library tells of its work: in a `Timeout`, in the log, and to a profiler.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "os/log.hpp"
#include "support/conversation.hpp"
#include "support/streams.hpp"

namespace peerlane::test {
namespace {

testing::AssertionResult waits_for(const Transfer& transfer, const std::vector<std::string>& words) {
  // Its wait may take a moment to begin.
  testing::AssertionResult result = testing::AssertionFailure();
  eventually([&]() -> bool { return result = throws<Timeout>([&] { transfer.wait(0s); }, words); });
  return result;
}

TEST(TimeoutText, NamesTheMessageOrTheSignal) {
  const CapturedLog of_the_unfinished;
  Site site(Memory::pageable, {}, {mib, 1});
  Context other;
  const Peer peer = site.context.connect(other.address());
  EXPECT_TRUE(waits_for(peer.recv(site.view(bytes_at(0, 8)), {.tag = 3}),
                        {"a message with tag 3 from peer " + peer.id(), "last heard"}));
  EXPECT_TRUE(waits_for(peer.send(site.view(bytes_at(8, large)), {.tag = 4}),
                        {peer.id(), "to receive a message with tag 4"}));

  const View letter = site.view(bytes_at(8, eager_limit));
  for (std::int64_t sent = 0; sent < window; sent += eager_limit) peer.send(letter, {.tag = 5});
  EXPECT_TRUE(waits_for(peer.send(letter, {.tag = 5}), {"earlier messages to peer " + peer.id()}));

  const Signal signal = site.context.signal();
  const Transfer raised = signal.when(7);
  EXPECT_TRUE(waits_for(raised, {"the signal to reach 7"}));
  const Transfer receive = peer.recv(site.view(bytes_at(8, 8)), {.tag = 6, .after = After{raised}});
  EXPECT_TRUE(waits_for(receive, {"the transfers that it is ordered after"}));
  signal.post(7);
  EXPECT_TRUE(waits_for(receive, {"a message with tag 6"}));
}

TEST(TimeoutText, NamesTheLaneAndThePeerOfACopy) {
  Link link({Path::network}, {}, {.peer_timeout = 1000s});
  const View far = link.open(bytes_at(0, 1000));
  link.far.process().freeze();
  const Transfer get = link.copy(Direction::get, link.near.view(bytes_at(0, 1000)), far);
  EXPECT_TRUE(waits_for(get, {"1000 bytes to move on " + std::string(to_string(network_lane())),
                              "from peer " + far.peer()->id()}));
  link.far.process().thaw();
  EXPECT_TRUE(succeeds(get));
}

using GpuTimeoutText = GpuTest;

TEST_F(GpuTimeoutText, NamesTheStream) {
  Site site(Memory::gpu);
  const View dst = site.view(bytes_at(0, 100));
  const View src = site.view(bytes_at(100, 100));
  const gpu::Stream stream;
  ASSERT_TRUE(succeeds(site.context.copy(dst, src, {.stream = stream.cuda()})));
  gpu::Stall stall(stream);
  const Transfer queued = site.context.copy(dst, src, {.stream = stream.cuda()});
  EXPECT_TRUE(waits_for(queued, {"its stream"}));
  stall.release();
  EXPECT_TRUE(succeeds(queued));
}

TEST(Log, HasNothingThatATerminalActsOn) {
  const CapturedLog log;
  os::write_log(LogLevel::warning, "a\x1b[2Jb\rc");
  EXPECT_EQ(log.text(), "a?[2Jb?c\n");
}

TEST(Profiler, SeesARangeForEachStep) {
  namespace fs = std::filesystem;
  const fs::path recorder =
      fs::read_symlink("/proc/self/exe").replace_filename("libpeerlane_nvtx_recorder.so");
  if (!fs::exists(recorder)) GTEST_SKIP() << "NVTX comes with the CUDA toolkit";
  const fs::path ranges = fs::temp_directory_path() / ("peerlane-ranges-" + std::to_string(getpid()));
  Process().call(
      [](const std::string& tool, const std::string& file) {
        setenv("NVTX_INJECTION64_PATH", tool.c_str(), 1);
        setenv("PEERLANE_TEST_RANGES", file.c_str(), 1);
        Conversation both({Path::two_contexts}, mib, {.lanes = {{Lane::tcp}}});
        const std::string token = both.far.view(slot(0, 100)).share();
        contents(both.near.context().open(token));
        both.far.context().revoke(token);
        std::ignore = both.delivers(both.near, both.far, slot(1, large), slot(1), {.tag = 9});
      },
      recorder.string(), ranges.string());

  std::set<std::string> seen;
  std::ifstream file(ranges);
  for (std::string line; std::getline(file, line);) seen.insert(line);
  fs::remove(ranges);
  for (const char* name : {"connect", "open", "get 100 B on tcp", "serve a chunk", "revoke",
                           "send 70536 B, tag 9", "recv 81920 B, tag 9"})
    EXPECT_TRUE(seen.contains(std::string("peerlane: ") + name)) << name;
}

}  // namespace
}  // namespace peerlane::test
