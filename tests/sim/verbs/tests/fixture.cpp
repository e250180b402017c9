#include "fixture.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace peerlane::sim::verbs {
namespace {

template <class Object>
Owned<Object> own(Object* object, int (*destroy)(Object*)) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category());
  return {object, destroy};
}

int device_count() {
  int count = 0;
  if (VERB(ibv_get_device_list) == nullptr) return 0;
  if (ibv_device** list = VERB(ibv_get_device_list)(&count)) VERB(ibv_free_device_list)(list);
  return count;
}

Owned<ibv_context> open_device(int index) {
  ibv_device** list = VERB(ibv_get_device_list)(nullptr);
  ibv_context* context = VERB(ibv_open_device)(list[index]);
  VERB(ibv_free_device_list)(list);
  return own(context, VERB(ibv_close_device));
}

Owned<ibv_qp> new_queue_pair(ibv_pd* domain, ibv_cq* completions) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions;
  wanted.cap = {queue_depth, queue_depth, 2, 2, 64};
  wanted.qp_type = IBV_QPT_RC;
  return own(VERB(ibv_create_qp)(domain, &wanted), VERB(ibv_destroy_qp));
}

ibv_port_attr port_of(ibv_context* context) {
  ibv_port_attr port{};
  EXPECT_EQ(VERB(ibv_query_port)(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port)), 0);
  return port;
}

ibv_gid_entry gid_of(ibv_context* context, int index) {
  ibv_gid_entry entry{};
  VERB(_ibv_query_gid_ex)(context, 1, index, &entry, 0, sizeof(entry));
  return entry;
}

}  // namespace

Bytes random_bytes(std::size_t size, unsigned seed) {
  // Its length is prime, so no misplaced packet matches.
  Bytes period(4099);
  std::ranges::generate(period, std::minstd_rand(seed + 1));
  Bytes bytes;
  while (bytes.size() < size) bytes.insert(bytes.end(), period.begin(), period.end());
  bytes.resize(size);
  return bytes;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

End::End(int device_index)
    : buffer(random_bytes(buffer_bytes, device_index)),
      context(open_device(device_index)),
      domain(own(VERB(ibv_alloc_pd)(context.get()), VERB(ibv_dealloc_pd))),
      channel(own(VERB(ibv_create_comp_channel)(context.get()), VERB(ibv_destroy_comp_channel))),
      completions(own(VERB(ibv_create_cq)(context.get(), 4 * queue_depth, this, channel.get(), 0),
                      VERB(ibv_destroy_cq))),
      region(enrol(buffer.data(), buffer.size())),
      queue_pair(new_queue_pair(domain.get(), completions.get())) {
  for (int index = 0; index < 8; ++index) {
    const ibv_gid_entry found = gid_of(context.get(), index);
    const bool is_ipv4 = found.gid.raw[0] == 0 && found.gid.raw[10] == 0xff;
    if (found.gid_type == IBV_GID_TYPE_ROCE_V2 && is_ipv4) gid_index = index;
  }
  ibv_qp_attr wanted{};
  wanted.qp_state = IBV_QPS_INIT;
  wanted.port_num = 1;
  wanted.qp_access_flags = all_access;
  constexpr int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, mask & ~IBV_QP_PKEY_INDEX), EINVAL);
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, mask), 0);
}

Owned<ibv_mr> End::enrol(void* address, std::size_t bytes, int access) const {
  return {VERB(ibv_reg_mr)(domain.get(), address, bytes, access), VERB(ibv_dereg_mr)};
}

Card End::card() const {
  return {gid_of(context.get(), gid_index).gid, port_of(context.get()).lid, queue_pair->qp_num,
          reinterpret_cast<std::uint64_t>(buffer.data()), region->rkey};
}

void End::connect(const Card& other, std::uint8_t timeout, std::uint8_t rnr_retry) {
  far = other;
  ibv_qp_attr wanted{};
  wanted.qp_state = IBV_QPS_RTR;
  wanted.path_mtu = port_of(context.get()).active_mtu;
  wanted.dest_qp_num = far.number;
  wanted.rq_psn = far.number;
  wanted.max_dest_rd_atomic = wanted.max_rd_atomic = 4;
  wanted.min_rnr_timer = 12;
  wanted.ah_attr.port_num = 1;
  wanted.ah_attr.dlid = far.lid;
  wanted.ah_attr.is_global = 1;
  wanted.ah_attr.grh = {far.gid, 0, gid_index, 64, 0};
  constexpr int to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, to_receive & ~IBV_QP_MIN_RNR_TIMER), EINVAL);
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, to_receive), 0);

  wanted.qp_state = IBV_QPS_RTS;
  wanted.sq_psn = queue_pair->qp_num;
  wanted.timeout = timeout;
  wanted.retry_cnt = 3;
  wanted.rnr_retry = rnr_retry;
  constexpr int to_send = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, to_send | IBV_QP_PATH_MTU), EINVAL);
  EXPECT_EQ(VERB(ibv_modify_qp)(queue_pair.get(), &wanted, to_send), 0);
}

ibv_send_wr End::request(ibv_wr_opcode opcode, std::uint32_t bytes, unsigned flags) {
  entry = {reinterpret_cast<std::uint64_t>(buffer.data()), bytes, region->lkey};
  ibv_send_wr request{};
  request.wr_id = request.opcode = opcode;
  request.sg_list = &entry;
  request.num_sge = bytes > 0 ? 1 : 0;
  request.send_flags = flags;
  request.imm_data = immediate;
  request.wr.rdma = {far.address, far.key};
  return request;
}

int End::post(ibv_send_wr request) const {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(queue_pair.get(), &request, &refused);
}

int End::post_receive(std::uint32_t bytes) {
  ibv_sge whole{reinterpret_cast<std::uint64_t>(buffer.data()), bytes, region->lkey};
  ibv_recv_wr request{0, nullptr, &whole, 1};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(queue_pair.get(), &request, &refused);
}

ibv_wc End::completion() const {
  ibv_wc report{};
  if (!eventually([&] { return ibv_poll_cq(completions.get(), 1, &report) == 1; }))
    throw std::runtime_error("no completion came");
  return report;
}

ibv_wc_status End::run(const ibv_send_wr& request) const {
  EXPECT_EQ(post(request), 0);
  return completion().status;
}

bool End::stays_quiet() const {
  std::this_thread::sleep_for(moment);
  ibv_wc report{};
  return ibv_poll_cq(completions.get(), 1, &report) == 0;
}

void Verbs::SetUp() {
  if (device_count() < 2) GTEST_SKIP() << "this needs two RDMA devices";
  a = std::make_unique<End>(0);
  b = std::make_unique<End>(1);
}

void Verbs::TearDown() {
  const bool had_devices = a != nullptr;
  a.reset();
  b.reset();
  if (!present() || !had_devices) return;
  EXPECT_TRUE(alive() == Alive{});
  set_memlock(unlimited);
  for (const char* device : {"sim0", "sim1"}) {
    mend(device);
    release(device);
    take_counters(device);
  }
}

void Verbs::connect(std::uint8_t timeout, std::uint8_t rnr_retry) {
  a->connect(b->card(), timeout, rnr_retry);
  b->connect(a->card(), timeout, rnr_retry);
}

void SimulatedVerbs::SetUp() {
  if (!present()) GTEST_SKIP() << "this needs the simulated verbs";
  Verbs::SetUp();
}

}  // namespace peerlane::sim::verbs
