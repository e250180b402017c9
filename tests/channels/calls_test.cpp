// What a kernel's calls do.

#include "channels/ends.hpp"

namespace peerlane::test {
namespace {

constexpr std::array callers{Caller::thread, Caller::held_thread, Caller::block};

Script made_by(Caller caller, Script script) {
  script.caller = caller;
  if (caller == Caller::block) script.threads = Kernel::many_threads();
  return script;
}

class ChannelCalls : public PairedTest {};

TEST_P(ChannelCalls, RouteSaysWhoCopies) {
  Ends ends(GetParam());
  ends.make();
  const Route route = ends.channel().route();
  EXPECT_EQ(route.lane, GetParam().wiring.lane());
  EXPECT_EQ(route.method.find("host thread") == std::string::npos, GetParam().near_is_direct())
      << route.method;
  EXPECT_EQ(ends.channel().device_handle().near_bytes, Ends::near_bytes);
  EXPECT_EQ(ends.channel().device_handle().far_bytes, Ends::far_bytes);
}

TEST_P(ChannelCalls, CopiesExactlyTheirBytesAtAnyAlignment) {
  Ends ends(GetParam());
  ends.make();
  std::uint64_t seed = 2;
  for (const Caller caller : callers) {
    for (const Call::Kind kind : {Call::put, Call::get}) {
      const Script script{{{kind, 0, 0, 20000},
                           {kind, 20003, 20019, 5001},
                           {kind, 26008, 26000, 1003},
                           {kind, 28006, 28002, 1001},
                           {kind, 30001, 30002, 2000},
                           {kind, 33000, 33000, 8},
                           {kind, 33017, 33017, 1},
                           {kind, Ends::far_bytes - 40, Ends::near_bytes - 40, 40},
                           {kind, Ends::far_bytes, Ends::near_bytes, 0},
                           {Call::flush}}};
      ends.fill(++seed);
      for (const Call& call : script.calls) {
        if (call.kind == kind) ends.expect(call);
      }
      EXPECT_EQ(ends.run(made_by(caller, script)), 10);
      EXPECT_TRUE(ends.matches_models());
    }
  }
  EXPECT_FALSE(ends.channel().error());
}

TEST_P(ChannelCalls, ASignalComesAfterItsPutsAndAGetReturnsWithItsBytes) {
  constexpr unsigned rounds = 20;
  constexpr unsigned long bytes = 3001, out = 0, in = 8192, fetched = 16384;
  for (const Caller caller : callers) {
    Ends ends(GetParam());
    ends.make();
    const Script asker{.calls = {{Call::fill, 0, out, bytes, 100},
                                 {Call::put, in, out, bytes},
                                 {Call::signal},
                                 {Call::wait},
                                 {Call::check, 0, in, bytes, 200},
                                 {Call::get, out, fetched, bytes},
                                 {Call::check, 0, fetched, bytes, 200}},
                       .rounds = rounds};
    const Script answerer{.calls = {{Call::wait},
                                    {Call::check, 0, in, bytes, 100},
                                    {Call::fill, 0, out, bytes, 200},
                                    {Call::put, in, out, bytes},
                                    {Call::signal}},
                          .rounds = rounds};
    ends.launch_far(made_by(caller, answerer));
    EXPECT_EQ(ends.run(made_by(caller, asker)), 7 * rounds);
    EXPECT_EQ(ends.finish_far(), 5 * rounds);
  }
}

TEST_P(ChannelCalls, WordsGoBackAndForth) {
  constexpr unsigned rounds = 20;
  Ends ends(GetParam());
  ends.near.arena.set(0);
  ends.far.call([](Site& site) { site.arena.set(0); });
  ends.make();
  ends.launch_far({.calls = {{Call::wait_word, 0, 24}, {Call::put_word, 16}}, .rounds = rounds});
  EXPECT_EQ(ends.run({.calls = {{Call::put_word, 24}, {Call::wait_word, 0, 16}},
                      .caller = Caller::held_thread,
                      .rounds = rounds}),
            2 * rounds);
  EXPECT_EQ(ends.finish_far(), 2 * rounds);
  Bytes expected(ends.near.arena.size());
  expected[End::guard + 16] = rounds;
  EXPECT_TRUE(same_bytes(ends.near.arena.read(), expected));
}

TEST_P(ChannelCalls, AWaitLastsUntilItsWholeCount) {
  Ends ends(GetParam());
  ends.make();
  ends.launch({{{.kind = Call::wait, .value = 5}}});
  ends.launch_far({{{.kind = Call::signal, .value = 4}, {Call::flush}}});
  EXPECT_EQ(ends.finish_far(), 2);
  EXPECT_TRUE(ends.end().kernel.stays_busy());
  ends.launch_far({{{Call::signal}}});
  EXPECT_EQ(ends.finish(), 1);
}

TEST_P(ChannelCalls, ManyThreadsMakeMoreRequestsThanTheQueueHolds) {
  const unsigned threads = Kernel::many_threads();
  const unsigned rounds = 300 / threads + 1;
  constexpr unsigned long bytes = 100;
  Ends ends(GetParam());
  ends.make();
  ends.launch({.calls = {{Call::put, 0, 0, bytes}, {Call::signal}},
               .threads = threads,
               .rounds = rounds,
               .stride = bytes});
  EXPECT_EQ(ends.finish(), 2 * rounds);
  ends.launch_far({{{.kind = Call::wait, .value = threads * rounds}}});
  EXPECT_EQ(ends.finish_far(), 1);
  ends.expect({Call::put, 0, 0, threads * bytes});
  EXPECT_TRUE(ends.matches_models());
}

TEST_P(ChannelCalls, OutOfRangeFailsAndChangesNothing) {
  constexpr unsigned long huge = ~0UL;
  const std::vector<std::pair<Call, std::vector<std::string>>> cases{
      {{Call::put, Ends::far_bytes - 7, 0, 8}, {"8 bytes at offset 81913", "far memory has 81920"}},
      {{Call::get, 0, Ends::near_bytes - 7, 8}, {"8 bytes at offset 65529", "near memory has 65536"}},
      {{Call::put, huge, 0, 2}, {"out of range"}},
      {{Call::get, 1, 1, huge}, {"out of range"}},
      {{Call::put_word, Ends::far_bytes}, {"far memory"}},
      {{Call::wait_word, 0, Ends::near_bytes}, {"near memory"}},
      {{Call::put_word, 4}, {"offset 4", "multiple of 8"}},
      {{Call::wait_word, 0, 12}, {"offset 12", "multiple of 8"}},
  };
  Ends ends(GetParam());
  for (const auto& [call, words] : cases) {
    ends.make();
    EXPECT_EQ(ends.run({{call}}), 0);
    if (call.bytes != 0) {
      EXPECT_EQ(ends.run(made_by(Caller::block, {{call}})), 0);
    }
    EXPECT_EQ(ends.run({{{Call::put, 1, huge, 1}}}), 0);
    EXPECT_TRUE(reports<Error>(ends.channel(), words)) << "the first refusal stays";
    EXPECT_EQ(ends.run({{{Call::signal}, {Call::flush}}}), 2) << "the channel goes on working";
  }
  EXPECT_TRUE(ends.matches_models());
}

TEST_P(ChannelCalls, AHandleOfAnotherVersionIsRefused) {
  Ends ends(GetParam());
  ends.make();
  ends.end().signal.post();
  for (const Caller caller : callers) {
    for (const Call::Kind kind : {Call::put, Call::get, Call::signal, Call::wait, Call::flush, Call::put_word,
                                  Call::wait_word, Call::wait_signal}) {
      EXPECT_EQ(ends.run(made_by(caller, {.calls = {{kind, 0, 0, 8}}, .version_skew = 1})), 0) << kind;
    }
  }
  EXPECT_TRUE(reports<Unsupported>(ends.channel(), {"version", "compile it again"}));
  EXPECT_TRUE(ends.matches_models());
}

INSTANTIATE_WIRED(Gpu, ChannelCalls, pairings());

class GpuKernelSignal : public GpuTest {};

TEST_F(GpuKernelSignal, AWaitLastsUntilAPeerHasPosted) {
  for (const Caller caller : {Caller::thread, Caller::block}) {
    Ends ends(in_two_processes);
    const std::string token = ends.end().signal.share();
    const auto post = [](Site& site, const std::string& given) {
      End::of(site).signal = site.context.open(given, patience);
      End::of(site).signal.post().wait(patience);
    };
    ends.launch(made_by(caller, {{{.kind = Call::wait_signal, .value = 2}}}));
    ends.far.call(post, token);
    ends.end().signal.wait(1, patience);
    EXPECT_TRUE(ends.end().kernel.stays_busy());
    ends.far.call(post, token);
    EXPECT_EQ(ends.finish(), 1);
  }
}

TEST_F(GpuKernelSignal, AWaitGivesUpWhenItsPeerDies) {
  Ends ends(in_two_processes);
  ends.far.call([](Site& site, const std::string& token) { End::of(site).signal = site.context.open(token); },
                ends.end().signal.share());
  ends.launch({{{Call::wait_signal}}});
  ends.far.process().kill();
  EXPECT_EQ(ends.finish(), 0);
}

TEST_F(GpuKernelSignal, CallsOnEmptyHandlesFail) {
  Kernel kernel;
  for (const Call::Kind kind : {Call::put, Call::signal, Call::wait, Call::flush, Call::wait_signal}) {
    kernel.launch({{{kind}}});
    EXPECT_EQ(kernel.finish(), 0) << kind;
  }
}

}  // namespace
}  // namespace peerlane::test
