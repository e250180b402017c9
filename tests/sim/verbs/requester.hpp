#pragma once

// A queue pair's send queue: it turns work requests into packets, and the answers into completions.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "completions.hpp"
#include "wire.hpp"

namespace peerlane::sim::verbs {

class QueuePair;

class Requester {
 public:
  explicit Requester(QueuePair& owner) : owner_(owner) {}

  void connect(const ibv_qp_attr& attributes);
  void post(const ibv_send_wr& request);
  /// Does what can be done now. Gives the time by which it must be called again.
  Time advance();
  /// Hangs up, and completes every request as flushed.
  void flush();

  [[nodiscard]] Wire& wire() { return wire_; }

 private:
  struct Request {
    std::uint64_t id = 0;
    Header header;
    unsigned flags = 0;
    std::vector<ibv_sge> entries;
    std::vector<std::byte> inline_bytes;
    std::size_t moved = 0;
    ibv_wc_status fault = IBV_WC_SUCCESS;  ///< Found on this side. It shows once the earlier ones have ended.

    [[nodiscard]] bool is_read() const { return header.opcode == IBV_WR_RDMA_READ; }
  };

  void take_answers();
  /// False if the port was cut before its end.
  bool take_read_data(Packet& packet);
  [[nodiscard]] bool may_transmit() const;
  void transmit(Request& request);
  Time watch_clock();
  void complete(ibv_wc_status status);
  void fail(ibv_wc_status status);

  QueuePair& owner_;
  Wire wire_;
  std::deque<Request> requests_;
  std::size_t transmitted_ = 0;  ///< How many of them are wholly sent.
  Occupancy occupancy_ = std::make_shared<Occupancy::element_type>();
  std::uint32_t unreported_ = 0;  ///< Unsignalled requests that have ended since the last completion.

  Header last_notice_;
  Hearing waiting_because_ = Hearing::listening;
  Time waiting_since_;
};

}  // namespace peerlane::sim::verbs
