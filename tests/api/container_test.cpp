// Surroundings that are less friendly than a developer's machine.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection block = tensor_at(64, {mib});
constexpr ArenaSize arena_size{2 * mib, 1};

/// Makes `process_vm_readv` fail in all threads of this process, as a container's profile does.
bool give_up_process_vm_readv() {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

TEST(Container, ShmWorksWithoutProcessVmReadv) {
  FarSite confined(Place::fresh_process, Memory::pageable, {}, arena_size);
  if (!confined.call([](Site&) { return give_up_process_vm_readv(); }))
    GTEST_SKIP() << "no seccomp filters here";
  Site near(Memory::pageable, {}, arena_size);
  const Bytes memory = near.arena.fill(1);
  const auto expected = std::span(memory).subspan(64, mib);
  EXPECT_TRUE(same_bytes(confined.fetch(near.view(block).share()), expected));

  const View far = near.context.open(confined.share(block), patience);
  const Transfer put = near.context.copy(far, near.view(block));
  ASSERT_TRUE(succeeds(put));
  EXPECT_EQ(put.lane(), Lane::shm);
  EXPECT_TRUE(same_bytes(contents(far), expected));
}

/// A TCP socket on loopback.
class Socket {
 public:
  Socket() = default;
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(descriptor_); }

  /// Binds to a free port, and returns it.
  std::uint16_t claim_port() const {
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(descriptor_, generic(address), size), 0);
    EXPECT_EQ(getsockname(descriptor_, generic(address), &size), 0);
    return ntohs(address.sin_port);
  }

  void say(std::uint16_t port, std::string_view text) const {
    sockaddr_in address = loopback(port);
    ASSERT_EQ(connect(descriptor_, generic(address), sizeof address), 0);
    ASSERT_EQ(send(descriptor_, text.data(), text.size(), MSG_NOSIGNAL), std::ssize(text));
  }

  bool was_dropped() const {
    std::array<char, 4096> ignored{};
    const ssize_t received = recv(descriptor_, ignored.data(), ignored.size(), MSG_DONTWAIT);
    return received == 0 || (received < 0 && errno != EAGAIN);
  }

 private:
  static sockaddr_in loopback(std::uint16_t port) {
    return {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  }
  static sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

  int descriptor_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

TEST(Container, StrayConnectionsAreDroppedAndDisturbNobody) {
  const std::uint16_t port = Socket().claim_port();
  Site owner(Memory::pageable,
             {.listen = "127.0.0.1:" + std::to_string(port), .lanes = {{Lane::tcp}}, .peer_timeout = 1s});
  const Bytes memory = owner.arena.fill(1);
  const Socket scraper;
  const Socket silent;
  scraper.say(port, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
  silent.say(port, "");

  FarSite reader;
  EXPECT_TRUE(
      same_bytes(reader.fetch(owner.view(tensor_at(0, {100})).share()), std::span(memory).first(100)));
  EXPECT_TRUE(eventually([&] { return scraper.was_dropped(); }));
  EXPECT_TRUE(eventually([&] { return silent.was_dropped(); }));
  EXPECT_FALSE(owner.context.next_event(0s));
}

TEST(Container, AContextRestartedOnTheSamePortIsANewPeer) {
  const Options options{.listen = "127.0.0.1:" + std::to_string(Socket().claim_port()),
                        .lanes = {{Lane::tcp}}};
  Context context;
  std::optional<FarSite> far(std::in_place, Place::other_process, Memory::pageable, options, arena_size);
  const std::string old_token = far->share(block);
  const Peer old_peer = context.connect(far->address());
  far.emplace(Place::other_process, Memory::pageable, options, arena_size);

  const View view = context.open(far->share(block), patience);
  EXPECT_NE(view.peer(), old_peer);
  EXPECT_TRUE(throws<PeerLost>([&] { context.open(old_token, patience); }));
}

}  // namespace
}  // namespace peerlane::test
