
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "network/fixture.hpp"

namespace peerlane::test {
namespace {

using ApartTls = ApartTest;

Options encrypting(bool encrypt) { return {.listen = "auto", .encrypt = encrypt}; }

/// Every packet that crosses the near machine's interfaces.
class Tap {
 public:
  Tap()
      : socket_(os::Fd::checked(
            ::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL)), "tapping")) {}

  std::string take() const {
    std::string seen;
    std::string packet(128 * kib, '\0');
    for (ssize_t size = 0; (size = ::recv(socket_.get(), packet.data(), packet.size(), 0)) > 0;)
      seen.append(packet, 0, size);
    return seen;
  }

 private:
  os::Fd socket_;
};

TEST_F(ApartTls, NothingOfTheApplicationsCanBeReadOnTheWire) {
  const Network network({});
  for (const bool encrypt : {false, true}) {
    const Tap tap;
    Pair pair(kib, encrypting(encrypt));
    const Bytes data = pair.near.arena.fill(1);
    const Transfer put =
        pair.near.context.copy(pair.far_view, pair.near_view, {.notice = "a private notice"});
    ASSERT_TRUE(succeeds(put));
    ASSERT_EQ(pair.far.next_notice(patience), "a private notice");
    EXPECT_TRUE(same_bytes(pair.far.read(), data));
    const std::string seen = tap.take();
    for (const std::string& part :
         {std::string(data.begin(), data.begin() + 32), std::string("a private notice"), std::string("far0")})
      EXPECT_EQ(seen.find(part) == std::string::npos, encrypt);
    EXPECT_EQ(mentions(put.route(), "with TLS"), encrypt);
    EXPECT_EQ(mentions(put.route(), "not rdma: encrypt=True refuses it"), encrypt);
  }
}

TEST_F(ApartTls, APeerThatDoesNotEncryptIsRefusedOnEitherSide) {
  const Network network({});
  EXPECT_TRUE(throws<Unsupported>([] { Pair(kib, encrypting(true), encrypting(false)); },
                                  {"the context that connects has encrypt=True"}));
  EXPECT_TRUE(throws<Unsupported>([] { Pair(kib, encrypting(false), encrypting(true)); },
                                  {"that gave out the address or token has encrypt=True"}));
}

TEST_F(ApartTls, AlteredBytesNeverArrive) {
  const Network network({});
  Pair pair(4 * mib, encrypting(true));
  ASSERT_TRUE(pair.copies(Direction::put));
  // veth checks no checksum, so only TLS can notice.
  network.filter(Side::far, "meta length > 2000 limit rate 1/hour burst 1 packets @th,8000,64 set 1 counter");
  EXPECT_TRUE(pair.copies(Direction::put));
  EXPECT_EQ(pair.rail("far0").failures, 1);
}

TEST(Tls, OnOneMachineOnlyTcpNeedsBothSidesToEncrypt) {
  Pair by_shm(mib, {.encrypt = true}, {});
  const Transfer get = by_shm.start(Direction::get);
  EXPECT_TRUE(by_shm.arrives(get));
  EXPECT_EQ(get.lane(), Lane::shm);

  const Options plain{.lanes = {{Lane::tcp}}};
  const Options encrypted{.lanes = {{Lane::tcp}}, .encrypt = true};
  EXPECT_TRUE(Pair(mib, encrypted).copies(Direction::get));
  EXPECT_TRUE(throws<Unsupported>([&] { Pair(kib, encrypted, plain); }, {"that connects has encrypt=True"}));
  EXPECT_TRUE(throws<Unsupported>([&] { Pair(kib, plain, encrypted); }, {"token has encrypt=True"}));
}

}  // namespace
}  // namespace peerlane::test
