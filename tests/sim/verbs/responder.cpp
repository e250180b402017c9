#include "responder.hpp"

#include <algorithm>

#include "nic.hpp"

namespace peerlane::sim::verbs {
namespace {

bool is_send(const Header& request) {
  return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
}

bool has_immediate(const Header& request) {
  return request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

ibv_sge target_of(const Header& request) { return {request.address, request.length, request.key}; }

}  // namespace

void Responder::exchange() {
  std::size_t known = wire_.inbox.size();
  wire_.exchange();
  if (!greeting_ && !wire_.inbox.empty()) read_greeting();
  for (; known < wire_.inbox.size(); ++known) {
    wire_.inbox[known].held = target_ != nullptr && device_->delayed && !device_->is_cut();
  }
  // What had to wait stands for packets that were dropped, and nobody is left to send them again.
  if (wire_.is_closed() && told_ != Hearing::listening) {
    wire_.inbox.erase(std::ranges::find(wire_.inbox, false, &Packet::held), wire_.inbox.end());
  }
}

void Responder::read_greeting() {
  std::memcpy(&greeting_.emplace(), wire_.inbox.front().payload().data(), sizeof(Greeting));
  wire_.inbox.pop_front();
  const auto found = nic().queue_pairs.find(greeting_->destination);
  if (found == nic().queue_pairs.end() || found->second.current == IBV_QPS_ERR) return;
  target_ = &found->second;
  device_ = &target_->device();
}

void Responder::abandon(const QueuePair& queue_pair) {
  if (target_ == &queue_pair) target_ = nullptr;
}

std::uint64_t Responder::held_bytes() const {
  std::uint64_t bytes = 0;
  for (const Packet& packet : wire_.inbox) bytes += packet.held ? packet.payload().size() : 0;
  return target_ != nullptr ? bytes : 0;
}

Time Responder::advance() {
  Hearing hearing = Hearing::listening;
  for (int packets = 0; hearing == Hearing::listening && wire_.has_room(); ++packets) {
    if (send_verdict()) continue;
    if (target_ == nullptr) {
      finished_ = greeting_ || wire_.is_closed();
      return never;
    } else if (verdict_) {
      hearing = Hearing::deaf;
    } else if (wire_.inbox.empty()) {
      break;
    } else if (packets >= packets_per_turn && wire_.inbox.front().header.opcode == IBV_WR_RDMA_READ) {
      return Clock::now();
    } else {
      hearing = step();
    }
  }
  tell(hearing);
  finished_ = wire_.is_closed() && (wire_.inbox.empty() || !wire_.inbox.front().held || !device_->delayed);
  return never;
}

bool Responder::is_expected() const {
  const ibv_qp_attr& attributes = target_->attributes;
  return (target_->current == IBV_QPS_RTR || target_->current == IBV_QPS_RTS) &&
         greeting_->path.is_reverse_of(target_->path) && greeting_->source == attributes.dest_qp_num &&
         greeting_->first_psn == attributes.rq_psn;
}

Hearing Responder::step() {
  if (device_->is_cut() || device_->delayed || !is_expected()) return Hearing::deaf;
  Packet& packet = wire_.inbox.front();
  const Header& request = packet.header;
  const bool is_last = moved_ + packet.payload().size() == request.length;
  const bool takes_receive = is_send(request) || (has_immediate(request) && is_last);
  if (takes_receive && target_->receives.empty()) return Hearing::no_receive_posted;

  if (told_ != Hearing::listening) {
    tell(Hearing::listening);  // At once, since the work may keep the wire full for long.
  } else if (const ibv_wc_status status = check(request); status != IBV_WC_SUCCESS) {
    conclude(status);
  } else if (request.opcode == IBV_WR_RDMA_READ) {
    serve_read(request);
  } else {
    land(packet);
  }
  return Hearing::listening;
}

ibv_wc_status Responder::check(const Header& request) const {
  const ibv_qp_attr& attributes = target_->attributes;
  const std::uint32_t smaller_mtu = 128U << std::min(greeting_->mtu, attributes.path_mtu);
  if (greeting_->mtu != attributes.path_mtu && request.length > smaller_mtu) return IBV_WC_REM_INV_REQ_ERR;
  if (request.length > device_->port.max_msg_sz) return IBV_WC_REM_INV_REQ_ERR;
  if (is_send(request)) return IBV_WC_SUCCESS;

  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if ((attributes.qp_access_flags & access) == 0 || (is_read && attributes.max_dest_rd_atomic == 0))
    return IBV_WC_REM_INV_REQ_ERR;
  const ibv_sge target = target_of(request);
  return nic().regions.allow(*target_, {&target, 1}, access) ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}

void Responder::serve_read(const Header& request) {
  const std::size_t bytes = device_->admit(std::min(packet_bytes, request.length - moved_));
  Packet data({.kind = Header::Kind::read_data}, bytes);
  const ibv_sge source = target_of(request);
  if (!nic().regions.gather(*target_, {&source, 1}, IBV_ACCESS_REMOTE_READ, moved_, data.payload())) {
    return conclude(IBV_WC_REM_ACCESS_ERR);
  }
  wire_.send(std::move(data));
  device_->counters.bytes_out += bytes;
  moved_ += bytes;
  if (moved_ < request.length) return;
  wire_.inbox.pop_front();
  conclude(IBV_WC_SUCCESS);
}

void Responder::land(Packet& packet) {
  const Header request = packet.header;
  const auto bytes = packet.payload().first(device_->admit(packet.payload().size()));
  if (is_send(request)) {
    const std::vector<ibv_sge>& buffers = target_->receives.front().entries;
    if (request.length > total_length(buffers)) {
      target_->fail_receive(IBV_WC_LOC_LEN_ERR);
      return conclude(IBV_WC_REM_INV_REQ_ERR);
    }
    if (!nic().regions.scatter(*target_, buffers, IBV_ACCESS_LOCAL_WRITE, moved_, bytes)) {
      target_->fail_receive(IBV_WC_LOC_PROT_ERR);
      return conclude(IBV_WC_REM_OP_ERR);
    }
  } else if (const ibv_sge target = target_of(request);
             !nic().regions.scatter(*target_, {&target, 1}, IBV_ACCESS_REMOTE_WRITE, moved_, bytes)) {
    return conclude(IBV_WC_REM_ACCESS_ERR);
  }
  device_->counters.bytes_in += bytes.size();
  moved_ += bytes.size();
  packet.consume(bytes.size());
  if (packet.payload().empty()) wire_.inbox.pop_front();
  if (moved_ < request.length) return;

  // The verdict goes first, since the process may end as soon as it sees the completion.
  conclude(IBV_WC_SUCCESS);
  if (is_send(request) || has_immediate(request)) {
    ibv_wc report{};
    report.opcode = is_send(request) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
    report.byte_len = request.length;
    report.wc_flags = has_immediate(request) ? IBV_WC_WITH_IMM : 0;
    report.imm_data = has_immediate(request) ? request.immediate : 0;
    target_->complete_receive(report, request.solicited != 0);
  }
}

void Responder::conclude(ibv_wc_status status) {
  moved_ = 0;
  verdict_ = status;
  send_verdict();
  if (status != IBV_WC_SUCCESS) target_->enter_error_state();
}

bool Responder::send_verdict() {
  if (!verdict_ || !wire_.has_room() || device_->is_cut()) return false;
  wire_.send(Packet({.kind = Header::Kind::verdict, .status = *verdict_}));
  verdict_.reset();
  return true;
}

void Responder::tell(Hearing hearing) {
  if (hearing == told_ || !wire_.has_room()) return;
  told_ = hearing;
  wire_.send(Packet(
      {.kind = Header::Kind::notice, .hearing = hearing, .rnr_timer = target_->attributes.min_rnr_timer}));
}

}  // namespace peerlane::sim::verbs
