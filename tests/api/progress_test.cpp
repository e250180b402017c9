// How far a transfer has got.

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

TEST(Progress, CountsWhatHasLandedWhileAnotherOwnerHoldsTheRestUp) {
  const Selection all = bytes_at(0, mib);
  const Options options{.lanes = {{Lane::tcp}}, .peer_timeout = patience};
  FarSite quick(Place::other_process, Memory::pageable, options, {mib, 1});
  FarSite frozen(Place::other_process, Memory::pageable, options, {mib, 1});
  Site near(Memory::pageable, options, {2 * mib, 1});
  const std::vector<View> sources{near.context.open(quick.share(all)), near.context.open(frozen.share(all))};
  const std::vector<View> places{near.view(all), near.view(bytes_at(mib, mib))};

  frozen.process().freeze();
  const Transfer transfer = near.context.copy(places, sources);
  EXPECT_TRUE(eventually([&] { return transfer.nbytes_done() == mib; })) << transfer.nbytes_done();
  EXPECT_TRUE(stays_pending(transfer));
  frozen.process().thaw();
  EXPECT_TRUE(succeeds(transfer));
  EXPECT_EQ(transfer.nbytes_done(), 2 * mib);
}

TEST(Progress, IsNoneOfWhatIsCancelledBeforeItBegins) {
  const CapturedLog of_the_dropped_signal;
  Site site;
  const Signal never = site.context.signal();
  const Transfer transfer = site.context.copy(site.view(bytes_at(0, 100)), site.view(bytes_at(100, 100)),
                                              {.after = After{never.when(1)}});
  EXPECT_TRUE(transfer.cancel(patience));
  EXPECT_EQ(transfer.nbytes_done(), 0);
}

}  // namespace
}  // namespace peerlane::test
