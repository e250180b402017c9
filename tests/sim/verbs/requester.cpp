#include "requester.hpp"

#include <algorithm>

#include "nic.hpp"

namespace peerlane::sim::verbs {
namespace {

using std::chrono::microseconds;
using std::chrono::nanoseconds;

constexpr int endless_rnr_retries = 7;

// The encodings are 10, 20, 30, 40, 60, 80, 120 µs and so on, and 0 comes after 31.
microseconds rnr_interval(std::uint32_t code) {
  if (code == 1) return microseconds(10);
  if (code == 0) code = 32;
  return microseconds((code % 2 == 0 ? 20 : 30) << (code / 2 - 1));
}

bool is_write(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
bool is_send(ibv_wr_opcode opcode) { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }

}  // namespace

void Requester::connect(const ibv_qp_attr& attributes) {
  const Greeting greeting{owner_.qp_num, attributes.dest_qp_num, attributes.sq_psn, attributes.path_mtu,
                          owner_.path};
  wire_.attach(nic().directory().connect(attributes.dest_qp_num));
  Packet packet({.kind = Header::Kind::greeting}, sizeof(greeting));
  std::memcpy(packet.payload().data(), &greeting, sizeof(greeting));
  wire_.send(std::move(packet));
}

void Requester::post(const ibv_send_wr& posted) {
  const bool is_read = posted.opcode == IBV_WR_RDMA_READ;
  require(owner_.current == IBV_QPS_RTS || owner_.current == IBV_QPS_ERR);
  require(is_send(posted.opcode) || is_write(posted.opcode) || is_read);
  require(!is_read || owner_.current == IBV_QPS_ERR || owner_.attributes.max_rd_atomic > 0);
  require(static_cast<std::uint32_t>(posted.num_sge) <= owner_.capacity.max_send_sge);
  require(*occupancy_ < owner_.capacity.max_send_wr, ENOMEM);

  Request request;
  request.id = posted.wr_id;
  request.flags = posted.send_flags | (owner_.signals_all ? IBV_SEND_SIGNALED : 0);
  request.entries.assign(posted.sg_list, posted.sg_list + posted.num_sge);
  const std::uint64_t length = total_length(request.entries);
  if (length > owner_.device().port.max_msg_sz) request.fault = IBV_WC_LOC_LEN_ERR;
  request.header = {.kind = Header::Kind::request,
                    .opcode = posted.opcode,
                    .address = posted.wr.rdma.remote_addr,
                    .key = posted.wr.rdma.rkey,
                    .length = static_cast<std::uint32_t>(length),
                    .immediate = posted.imm_data,
                    .solicited = posted.send_flags & IBV_SEND_SOLICITED};
  if ((request.flags & IBV_SEND_INLINE) != 0) {
    require(!is_read && length <= owner_.capacity.max_inline_data);
    for (const ibv_sge& entry : std::exchange(request.entries, {})) {
      const auto* bytes = reinterpret_cast<const std::byte*>(entry.addr);
      request.inline_bytes.insert(request.inline_bytes.end(), bytes, bytes + entry.length);
    }
  }

  Counters& counters = owner_.device().counters;
  ++counters.send_requests;
  if ((request.flags & IBV_SEND_SIGNALED) != 0) ++counters.signalled;
  if (is_read) ++counters.reads;
  if (is_write(posted.opcode)) ++counters.writes;
  ++*occupancy_;
  requests_.push_back(std::move(request));
  if (owner_.current == IBV_QPS_ERR) flush();
}

Time Requester::advance() {
  take_answers();
  for (int packets = 0; may_transmit(); ++packets) {
    if (packets == packets_per_turn) return std::min(watch_clock(), Clock::now());
    transmit(requests_[transmitted_]);
  }
  if (!requests_.empty() && requests_.front().fault != IBV_WC_SUCCESS) fail(requests_.front().fault);
  return watch_clock();
}

void Requester::take_answers() {
  while (!wire_.inbox.empty()) {
    Packet& packet = wire_.inbox.front();
    if (packet.header.kind == Header::Kind::notice) {
      last_notice_ = packet.header;
    } else if (owner_.device().is_cut() || owner_.device().delayed) {
      return;
    } else if (packet.header.kind == Header::Kind::read_data) {
      if (!take_read_data(packet)) return;
    } else if (packet.header.status != IBV_WC_SUCCESS) {
      return fail(packet.header.status);
    } else {
      complete(IBV_WC_SUCCESS);
    }
    // Something has come through, so the retries begin anew.
    waiting_because_ = Hearing::listening;
    wire_.inbox.pop_front();
  }
}

bool Requester::take_read_data(Packet& packet) {
  Request& request = requests_.front();
  const auto bytes = packet.payload().first(owner_.device().admit(packet.payload().size()));
  if (!nic().regions.scatter(owner_, request.entries, IBV_ACCESS_LOCAL_WRITE, request.moved, bytes)) {
    fail(IBV_WC_LOC_PROT_ERR);
    return false;
  }
  owner_.device().counters.bytes_in += bytes.size();
  request.moved += bytes.size();
  packet.consume(bytes.size());
  return packet.payload().empty();
}

bool Requester::may_transmit() const {
  if (transmitted_ == requests_.size() || !wire_.has_room() || owner_.device().is_cut()) return false;
  const Request& next = requests_[transmitted_];
  const bool fenced =
      (next.flags & IBV_SEND_FENCE) != 0 &&
      std::any_of(requests_.begin(), requests_.begin() + transmitted_, std::mem_fn(&Request::is_read));
  return next.fault == IBV_WC_SUCCESS && !fenced;
}

void Requester::transmit(Request& request) {
  if (request.is_read()) {
    wire_.send(Packet(request.header));
    ++transmitted_;
    return;
  }
  const std::size_t bytes =
      owner_.device().admit(std::min(packet_bytes, request.header.length - request.moved));
  Packet packet(request.header, bytes);
  if (!request.inline_bytes.empty()) {
    std::memcpy(packet.payload().data(), &request.inline_bytes[request.moved], bytes);
  } else if (!nic().regions.gather(owner_, request.entries, 0, request.moved, packet.payload())) {
    request.fault = IBV_WC_LOC_PROT_ERR;
    return;
  }
  wire_.send(std::move(packet));
  owner_.device().counters.bytes_out += bytes;
  request.moved += bytes;
  if (request.moved == request.header.length) ++transmitted_;
}

Time Requester::watch_clock() {
  Hearing hearing = last_notice_.hearing;
  if (owner_.device().is_cut() || wire_.is_closed() || !wire_.inbox.empty()) hearing = Hearing::deaf;
  if (requests_.empty()) hearing = Hearing::listening;
  if (std::exchange(waiting_because_, hearing) != hearing) waiting_since_ = Clock::now();

  const ibv_qp_attr& attributes = owner_.attributes;
  Time deadline = never;
  if (hearing == Hearing::deaf && attributes.timeout != 0) {
    deadline =
        waiting_since_ + nanoseconds(std::int64_t{4096} << attributes.timeout) * (attributes.retry_cnt + 1);
  } else if (hearing == Hearing::no_receive_posted && attributes.rnr_retry != endless_rnr_retries) {
    deadline = waiting_since_ + rnr_interval(last_notice_.rnr_timer) * attributes.rnr_retry;
  }
  if (Clock::now() < deadline) return deadline;
  fail(hearing == Hearing::deaf ? IBV_WC_RETRY_EXC_ERR : IBV_WC_RNR_RETRY_EXC_ERR);
  return never;
}

void Requester::complete(ibv_wc_status status) {
  const Request& request = requests_.front();
  ibv_wc report = failure_report(owner_, request.id, status);
  if (status == IBV_WC_SUCCESS) {
    report.opcode = is_write(request.header.opcode) ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
    if (request.is_read()) {
      report.opcode = IBV_WC_RDMA_READ;
      report.byte_len = request.header.length;
    }
  }
  ++unreported_;
  if (status != IBV_WC_SUCCESS || (request.flags & IBV_SEND_SIGNALED) != 0) {
    queue_of(owner_.send_cq).add({report, occupancy_, std::exchange(unreported_, 0)});
  }
  requests_.pop_front();
  if (transmitted_ > 0) --transmitted_;
}

void Requester::fail(ibv_wc_status status) {
  complete(status);
  owner_.enter_error_state();
}

void Requester::flush() {
  wire_.hang_up();
  while (!requests_.empty()) complete(IBV_WC_WR_FLUSH_ERR);
}

}  // namespace peerlane::sim::verbs
