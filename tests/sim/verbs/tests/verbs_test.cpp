// What the simulator and real verbs must agree on.

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include "descriptor.hpp"
#include "fixture.hpp"

namespace peerlane::sim::verbs {
namespace {

TEST_F(Verbs, SendsIntoAReceive) {
  connect();
  ASSERT_EQ(b->post_receive(), 0);
  EXPECT_EQ(a->run(a->request(IBV_WR_SEND_WITH_IMM, buffer_bytes)), IBV_WC_SUCCESS);
  const ibv_wc received = b->completion();
  EXPECT_EQ(received.opcode, IBV_WC_RECV);
  EXPECT_EQ(received.byte_len, buffer_bytes);
  EXPECT_EQ(received.imm_data, immediate);
  EXPECT_EQ(received.qp_num, b->queue_pair->qp_num);
  EXPECT_TRUE(a->buffer == b->buffer);
}

TEST_F(Verbs, AnEmptyWriteAnnouncesTheChainBeforeIt) {
  connect();
  ASSERT_EQ(b->post_receive(), 0);
  ibv_send_wr last = a->request(IBV_WR_RDMA_WRITE_WITH_IMM, 0);
  last.wr.rdma = {};
  ibv_send_wr first = a->request(IBV_WR_RDMA_WRITE, buffer_bytes, 0);
  first.next = &last;
  ASSERT_EQ(a->post(first), 0);
  EXPECT_EQ(b->completion().opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_TRUE(a->buffer == b->buffer);
  EXPECT_EQ(a->completion().wr_id, last.wr_id);
  EXPECT_TRUE(a->stays_quiet());
}

TEST_F(Verbs, ReadsIntoSeveralEntries) {
  connect();
  constexpr std::uint32_t cut_at = 100'001;
  ibv_send_wr read = a->request(IBV_WR_RDMA_READ, buffer_bytes);
  std::array<ibv_sge, 2> swapped{{{a->entry.addr + cut_at, buffer_bytes - cut_at, a->entry.lkey},
                                  {a->entry.addr, cut_at, a->entry.lkey}}};
  read.sg_list = swapped.data();
  read.num_sge = 2;
  EXPECT_EQ(a->run(read), IBV_WC_SUCCESS);
  std::rotate(a->buffer.begin(), a->buffer.begin() + cut_at, a->buffer.end());
  EXPECT_TRUE(a->buffer == b->buffer);
}

TEST_F(Verbs, ASendWaitsForAReceiveWithItsInlineBytes) {
  connect(impatient + 4);
  const Bytes sent(a->buffer.begin(), a->buffer.begin() + 64);
  ASSERT_EQ(a->post(a->request(IBV_WR_SEND, 64, IBV_SEND_SIGNALED | IBV_SEND_INLINE)), 0);
  a->buffer[0] ^= 1;
  EXPECT_TRUE(a->stays_quiet());
  ASSERT_EQ(b->post_receive(), 0);
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b->completion().wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_TRUE(std::equal(sent.begin(), sent.end(), b->buffer.begin()));
}

TEST_F(Verbs, RnrRetriesEnd) {
  connect(patient, 2);
  EXPECT_EQ(a->run(a->request(IBV_WR_SEND, 8)), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Verbs, QueuesFillUp) {
  connect();
  for (std::uint32_t i = 0; i < queue_depth; ++i) {
    ASSERT_EQ(a->post(a->request(IBV_WR_SEND, 8)), 0);
    ASSERT_EQ(a->post_receive(), 0);
  }
  EXPECT_NE(a->post(a->request(IBV_WR_SEND, 8)), 0);
  EXPECT_NE(a->post_receive(), 0);
}

TEST_F(Verbs, AWriteOutOfBoundsFailsAndFlushesTheRest) {
  connect();
  ASSERT_EQ(a->post_receive(), 0);
  ibv_send_wr write = a->request(IBV_WR_RDMA_WRITE, 8, 0);
  write.wr.rdma.remote_addr += buffer_bytes - 7;
  EXPECT_EQ(a->run(write), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(a->completion().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(b->buffer == random_bytes(buffer_bytes, 1));
}

TEST_F(Verbs, ADeregisteredKeyIsRefused) {
  connect();
  b->region.reset();
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_READ, 8)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Verbs, AWriteNeedsRemoteAccess) {
  b->region = b->enrol(b->buffer.data(), buffer_bytes, IBV_ACCESS_LOCAL_WRITE);
  connect();
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Verbs, AWrongLocalKeyFails) {
  connect();
  const ibv_send_wr write = a->request(IBV_WR_RDMA_WRITE, 8);
  a->entry.lkey ^= 0x40;
  const ibv_wc_status status = a->run(write);
  // Soft-RoCE gives the second.
  EXPECT_TRUE(status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_QP_OP_ERR) << status;
}

TEST_F(Verbs, AShortReceiveFailsBothEnds) {
  connect();
  ASSERT_EQ(b->post_receive(7), 0);
  EXPECT_NE(a->run(a->request(IBV_WR_SEND, 8)), IBV_WC_SUCCESS);
  EXPECT_NE(b->completion().status, IBV_WC_SUCCESS);
}

TEST_F(Verbs, RegistrationChecksTheMemory) {
  EXPECT_EQ(a->enrol(a->buffer.data(), 8, IBV_ACCESS_REMOTE_WRITE), nullptr);
  void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_NE(a->enrol(page, 1, IBV_ACCESS_REMOTE_READ), nullptr);
  EXPECT_EQ(a->enrol(page, 1), nullptr);
  EXPECT_EQ(errno, EFAULT);
  munmap(page, 1);
}

TEST_F(Verbs, ADestroyedPeerTimesOut) {
  connect(impatient);
  b->queue_pair.reset();
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Verbs, AnArmingGivesOneEvent) {
  connect();
  ASSERT_EQ(fcntl(a->channel->fd, F_SETFL, O_NONBLOCK), 0);
  ASSERT_EQ(ibv_req_notify_cq(a->completions.get(), 0), 0);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_SUCCESS);

  pollfd readable{a->channel->fd, POLLIN, 0};
  ASSERT_EQ(poll(&readable, 1, 20'000), 1);
  ibv_cq* queue = nullptr;
  void* user_data = nullptr;
  ASSERT_EQ(VERB(ibv_get_cq_event)(a->channel.get(), &queue, &user_data), 0);
  EXPECT_EQ(user_data, a.get());
  VERB(ibv_ack_cq_events)(queue, 1);
  EXPECT_EQ(poll(&readable, 1, 0), 0);
  EXPECT_EQ(VERB(ibv_get_cq_event)(a->channel.get(), &queue, &user_data), -1);
  EXPECT_EQ(errno, EAGAIN);
}

/// Not a test: the other process of the next one, which it talks to on its standard input.
TEST(FarProcess, DISABLED_Serves) {
  unshare(CLONE_NEWNET);  // Where that is allowed.
  End end(1);
  Card card{};
  ASSERT_EQ(recv(STDIN_FILENO, &card, sizeof(card), 0), ssize_t{sizeof(card)});
  end.connect(card);
  card = end.card();
  send(STDIN_FILENO, &card, sizeof(card), 0);
  recv(STDIN_FILENO, &card, sizeof(card), 0);
}

class FarProcess {
 public:
  FarProcess() {
    std::array<int, 2> sockets{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()), 0);
    socket_ = Descriptor(sockets[0]);
    const Descriptor far_socket(sockets[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, far_socket.get(), STDIN_FILENO);
    std::array<const char*, 5> words{"/proc/self/exe", "--gtest_filter=FarProcess.*", "--gtest_brief=1",
                                     "--gtest_also_run_disabled_tests", nullptr};
    const int error =
        posix_spawn(&id_, words[0], &actions, nullptr, const_cast<char**>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category());
  }
  ~FarProcess() {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  Card swap_cards(Card card) {
    send(socket_.get(), &card, sizeof(card), MSG_NOSIGNAL);
    EXPECT_EQ(recv(socket_.get(), &card, sizeof(card), 0), ssize_t{sizeof(card)});
    return card;
  }

  void freeze_for(std::chrono::milliseconds time, const std::function<void()>& meanwhile) const {
    kill(id_, SIGSTOP);
    waitpid(id_, nullptr, WUNTRACED);
    meanwhile();
    std::this_thread::sleep_for(time);
    kill(id_, SIGCONT);
  }

 private:
  Descriptor socket_;
  pid_t id_ = 0;
};

TEST_F(Verbs, AnotherProcessMayFreezeButNotDie) {
  {
    FarProcess far;
    a->connect(far.swap_cards(a->card()), impatient + 4);
    EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_READ, buffer_bytes)), IBV_WC_SUCCESS);
    EXPECT_TRUE(a->buffer == b->buffer);
    far.freeze_for(10 * moment, [&] { EXPECT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, buffer_bytes)), 0); });
    EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace peerlane::sim::verbs
