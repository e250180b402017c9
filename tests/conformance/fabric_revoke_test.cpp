// No late writes between two machines of one NVLink domain, where leases end by message. The near site owns
// the memory, and the far one writes to it.

#include <thread>

#include "sim/hooks.hpp"
#include "support/link.hpp"
#include "support/machines.hpp"

namespace peerlane::test {
namespace {

constexpr std::uint8_t payload = 0xaa;
constexpr std::uint8_t poison = 0x5c;
constexpr ArenaSize arena_size{4 * kib, 1};
const Selection everything = tensor_at(0, {arena_size.bytes()});
/// Long enough for a holder that makes no copy to rest.
constexpr Seconds a_rest = 600ms;

struct Writing {
  View dst;
  std::optional<Transfer> put{};
};

Writing& writing(Site& site) { return std::any_cast<Writing&>(site.kept); }

/// It waits for nothing, so it holds its lease when this returns.
void start_put(Site& site) {
  writing(site).put = site.context.copy(writing(site).dst, site.view(everything), {.after = After{}});
}

class Domain {
 public:
  Domain() {
    writer().call([](Site& site) { site.arena.set(payload); });
    share_anew();
  }

  Context& owner() { return link_.near.context; }
  FarSite& writer() { return link_.far; }
  bool revoke(Seconds timeout) { return owner().revoke(token_, timeout); }

  /// Has the writer make one put through a new share.
  void share_anew() {
    token_ = link_.near.view(everything).share({.writable = true});
    const Lane lane = writer().call(
        [](Site& site, const std::string& token) {
          site.kept = Writing{site.context.open(token, patience)};
          start_put(site);
          writing(site).put->wait(patience);
          return writing(site).put->lane();
        },
        token_);
    EXPECT_EQ(lane, Lane::cuda_ipc);
  }

  /// Its kernel stands at its first write until `let_put_go`.
  void start_stalled_put() {
    writer().call([](Site& site) {
      sim::set_faults(("stall:0>" + std::to_string(sim::other_machine)).c_str());
      start_put(site);
    });
    link_.near.arena.set(0);
  }

  void let_put_go() {
    writer().call([](Site&) { sim::set_faults(""); });
  }

  /// Leaves the writer frozen, after a revocation that needed no answer. A busy machine may have frozen it
  /// before it came to rest, so this tries again.
  bool revokes_while_writer_is_frozen() {
    return eventually([&] {
      std::this_thread::sleep_for(a_rest);
      writer().process().freeze();
      if (!throws<StillInUse>([&] { revoke(0s); })) return true;
      writer().process().thaw();
      share_anew();
      return false;
    });
  }

  void poison_memory() { link_.near.arena.set(poison); }
  testing::AssertionResult holds_only(std::uint8_t value) {
    return same_bytes(link_.near.arena.read(), Bytes(arena_size.bytes(), value));
  }

  template <class Expected>
  bool next_put_fails_with() {
    return writer().call([](Site& site) -> bool {
      return throws<Expected>([&] {
        start_put(site);
        writing(site).put->wait(patience);
      });
    });
  }

 private:
  Link link_{{Path::cuda_ipc, Memory::gpu_allocated, Memory::gpu}, arena_size};
  std::string token_;
};

void in_domain(void (*body)(Domain&)) {
  run_on(nvlink_domain(), [&] {
    Domain domain;
    body(domain);
  });
}

TEST(GpuMachinesRevoke, WaitsForAPutThatIsUnderWay) {
  in_domain([](Domain& domain) {
    domain.start_stalled_put();
    // For longer than an idle holder takes to rest.
    EXPECT_TRUE(throws<StillInUse>([&] { domain.revoke(a_rest); }));
    domain.let_put_go();
    domain.revoke(patience);
    EXPECT_TRUE(domain.holds_only(payload));
    domain.poison_memory();
    EXPECT_TRUE(domain.next_put_fails_with<Revoked>());
    EXPECT_TRUE(domain.holds_only(poison));
  });
}

TEST(GpuMachinesRevoke, APlanIsRefusedOnceItsHolderHasAnswered) {
  in_domain([](Domain& domain) {
    domain.writer().call([](Site& site) {
      site.kept = std::make_shared<Plan>(site.context.plan(writing(site).dst, site.view(everything)));
    });
    domain.writer().process().freeze();
    EXPECT_TRUE(throws<StillInUse>([&] { domain.revoke(moment); }));
    domain.writer().process().thaw();
    domain.revoke(patience);
    domain.poison_memory();
    EXPECT_TRUE(domain.writer().call([](Site& site) -> bool {
      return throws<Revoked>(
          [&] { std::any_cast<std::shared_ptr<Plan>>(site.kept)->start().wait(patience); });
    }));
    EXPECT_TRUE(domain.holds_only(poison));
  });
}

TEST(GpuMachinesRevoke, AnIdleHolderIsFencedWithoutAnAnswer) {
  in_domain([](Domain& domain) {
    ASSERT_TRUE(domain.revokes_while_writer_is_frozen());
    domain.poison_memory();
    domain.writer().process().thaw();
    EXPECT_TRUE(domain.next_put_fails_with<Revoked>());
    EXPECT_TRUE(domain.holds_only(poison));
  });
}

TEST(GpuMachinesRevoke, AHolderThatDiesIdleHoldsNothingUp) {
  in_domain([](Domain& domain) {
    const Region other = domain.owner().allocate({8}, DType::uint8, Device::cuda());
    domain.writer().call([](Site& site, const std::string& token) { site.context.open(token, patience); },
                         other.share());
    ASSERT_TRUE(domain.revokes_while_writer_is_frozen());
    domain.writer().process().kill();
    ASSERT_TRUE(domain.owner().next_event(patience));
    EXPECT_NO_THROW(domain.owner().close(patience));
  });
}

TEST(GpuMachinesRevoke, AHolderThatIsLostInMidCopyIsNeverTakenForGone) {
  in_domain([](Domain& domain) {
    domain.start_stalled_put();
    domain.writer().process().kill();
    ASSERT_TRUE(domain.owner().next_event(patience));
    EXPECT_TRUE(throws<StillInUse>([&] { domain.revoke(patience); }, {"another machine", "do not reuse"}));
    EXPECT_TRUE(throws<StillInUse>([&] { domain.owner().close(patience); }));
  });
}

TEST(GpuMachinesRevoke, AHolderThatClosesFirstEndsItsPuts) {
  in_domain([](Domain& domain) {
    domain.start_stalled_put();
    EXPECT_TRUE(domain.writer().call(
        [](Site& site) -> bool { return throws<StillInUse>([&] { site.context.close(moment); }); }));
    EXPECT_TRUE(throws<StillInUse>([&] { domain.revoke(moment); }));
    domain.let_put_go();
    domain.writer().call([](Site& site) { site.context.close(patience); });
    EXPECT_NO_THROW(domain.owner().close(patience));
  });
}

TEST(GpuMachinesRevoke, AnOwnerThatClosesWaitsForPuts) {
  in_domain([](Domain& domain) {
    domain.start_stalled_put();
    EXPECT_TRUE(throws<StillInUse>([&] { domain.owner().close(moment); }));
    domain.let_put_go();
    domain.owner().close(patience);
    EXPECT_TRUE(domain.holds_only(payload));
    domain.poison_memory();
    ASSERT_TRUE(
        domain.writer().call([](Site& site) { return site.context.next_event(patience).has_value(); }));
    EXPECT_TRUE(domain.next_put_fails_with<PeerLost>());
    EXPECT_TRUE(domain.holds_only(poison));
  });
}

}  // namespace
}  // namespace peerlane::test
