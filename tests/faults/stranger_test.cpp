// Whoever is not a peer, at a context's port.

#include <sys/resource.h>

#include <filesystem>

#include "os/descriptors.hpp"
#include "os/socket.hpp"
#include "support/link.hpp"
#include "wire/ticket.hpp"

namespace peerlane::test {
namespace {

constexpr rlim_t few_descriptors = 256;
const Selection block = tensor_at(0, {1000});

/// An owner with few descriptors, and so patient that only a lack of room makes it drop a silent stranger.
class FaultStrangers : public testing::Test {
 protected:
  FaultStrangers() {
    owner.fill(1);
    owner.call([](Site&) {
      const rlimit limit{few_descriptors, few_descriptors};
      setrlimit(RLIMIT_NOFILE, &limit);
    });
  }

  os::Fd knock(std::string text = {}) const {
    os::raise_descriptor_limit_in_time();
    os::Fd socket = os::connect_tcp(wire::parse_token(token).endpoints.front(), [] { return false; });
    const iovec bytes{text.data(), text.size()};
    if (!text.empty()) os::send_some(socket, {&bytes, 1});
    return socket;
  }

  static bool was_dropped(const os::Fd& socket) {
    std::array<char, 4096> ignored{};
    const iovec buffer{ignored.data(), ignored.size()};
    return throws<PeerLost>([&] { os::receive_some(socket, {&buffer, 1}); });
  }

  /// Over TCP, where the strangers are.
  testing::AssertionResult serves(Context& context) {
    return same_bytes(contents(context.open(token, patience)), random_bytes(1000, 1));
  }

  std::ptrdiff_t count_in_owner(const std::string& what) {
    return owner.call(
        [](Site&, const std::string& folder) {
          return std::distance(std::filesystem::directory_iterator("/proc/self/" + folder), {});
        },
        what);
  }

  const Options options{.lanes = {{Lane::tcp}}, .peer_timeout = 1000s};
  FarSite owner{Place::fresh_process, Memory::pageable, options};
  const std::string token = owner.share(block);
};

TEST_F(FaultStrangers, AThousandSilentOnesTakeNoThreadAndAQuarterOfTheDescriptors) {
  const std::ptrdiff_t descriptors = count_in_owner("fd");
  const std::ptrdiff_t threads = count_in_owner("task");
  std::vector<os::Fd> silent(1000);
  for (os::Fd& socket : silent) socket = knock();
  ASSERT_TRUE(eventually([&] { return std::ranges::count_if(silent, was_dropped) >= 1000 - 64; }));
  EXPECT_LE(count_in_owner("fd"), descriptors + 64);
  EXPECT_EQ(count_in_owner("task"), threads);

  Context newcomer(options);
  EXPECT_TRUE(serves(newcomer));
  newcomer.close();
  silent.clear();
  EXPECT_TRUE(eventually([&] { return count_in_owner("fd") <= descriptors; }));
}

TEST_F(FaultStrangers, AScanAndNonsenseAreDroppedWhileAPeerGoesOn) {
  using namespace std::string_literals;
  Context peer(options);
  ASSERT_TRUE(serves(peer));
  for (int round = 0; round < 100; ++round) knock();
  const Bytes noise = random_bytes(5000, 2);
  for (const std::string& text :
       {"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"s, "\x16\x03\x01\x02\x00\x01\x00\x01\xfc"s,
        "PLAN\xff\xff\xff\x7f"s, "PLAN\x02\0\0\0\x01\0"s, std::string(noise.begin(), noise.end())}) {
    const os::Fd stranger = knock(text);
    EXPECT_TRUE(serves(peer));
    EXPECT_TRUE(eventually([&] { return was_dropped(stranger); }));
  }
  EXPECT_FALSE(owner.call([](Site& site) { return site.context.next_event(0s).has_value(); }));
}

TEST_F(FaultStrangers, AnOwnerWithoutDescriptorsSaysSoAndRecovers) {
#if defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "UBSan needs descriptors for its own checks";
#endif
  owner.call([](Site& site) {
    const auto hoard = std::make_shared<std::vector<os::Fd>>();
    while (os::Fd spare = os::spare_descriptor()) hoard->push_back(std::move(spare));
    site.kept = hoard;
    set_log_handler([](LogLevel, std::string_view) {});
  });
  Context newcomer(options);
  for (int attempt = 0; attempt < 3; ++attempt)
    EXPECT_TRUE(
        throws<Error>([&] { newcomer.open(token, patience); }, {"the side that listens", "ulimit -n"}));
  owner.call([](Site& site) { site.kept.reset(); });
  EXPECT_TRUE(serves(newcomer));
}

}  // namespace
}  // namespace peerlane::test
