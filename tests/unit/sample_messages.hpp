#pragma once

// One sound message of every type, to be damaged by tests and fuzzers. Add each new type here.

#include "wire/mail_messages.hpp"
#include "wire/peer_messages.hpp"
#include "wire/rdma_messages.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::test {

constexpr std::uint64_t sample_address = 1 << 20;
constexpr std::uint64_t sample_bytes = 4096;

/// Two segments, which lie in one offer.
inline wire::Region sample_region() {
  constexpr std::uint64_t half = sample_bytes / 2;
  return {1,        {},        {{sample_address, sample_address + half}, {half, half}}, {1, 1}, "", false,
          "domain", {0, "pci"}};
}

/// Three runs of each of those segments.
inline wire::FlatSelection sample_selection() {
  return {{2, 3, 16},
          static_cast<std::uint8_t>(DType::uint8),
          true,
          8,
          {{2, layout::segment_stride, {}}, {3, 0, {448, 0, 64}}, {16, 1, {}}}};
}

/// Every kind of step, for a view of 96 bytes or more with one axis.
inline std::vector<layout::Step> sample_steps() {
  using enum layout::Step::Kind;
  return {{slice, {0, 0, 96, 1}}, {pieces, {0, 40, 32, 16}}, {retype, {static_cast<int>(DType::uint16)}},
          {reshape, {2, 3, -1}},  {take, {1, 2, 0}},         {permute, {2, 0, 1}},
          {select, {1, 1}}};
}

/// Passes them all to `use`.
auto with_sample_messages(const auto& use) {
  using namespace wire;
  const os::Failure failure{os::Failure::Kind::revoked, "a failure"};
  const route::Nic nic{"eth0", {0, "pci0000:00/0000:00:01.0"}, 1000, {os::IpAddress()}};
  const Introduction introduction{.ports = {nic}, .against_rdma = "none"};
  const Room room{sample_address, sample_bytes, 1};
  return use(
      Hello(), Challenge(), Proof{{}, introduction, nic}, Welcome{introduction, {nic}}, Refusal{failure},
      Heartbeat{1, 0}, Resume{0}, Goodbye{1}, WantSocket{1}, SocketAnswer{1, failure}, Drain{1}, Drained{{1}},
      Notice{"a notice"}, Post{1, 1}, NotPosted(), NoticesRead{1}, Flush{1}, Flushed{{1}}, Open{1, "a name"},
      LeaseTable(), OfferPart{1, sample_bytes, "a handle"}, Offer{Lane::shm, 1, sample_address, sample_bytes},
      sample_region(), wire::Opened{1, 1, {}, true, false, LeaseSlot(), {{"a key", 1, sample_selection()}}},
      NotOpened{1, failure}, ForgetRegion{1, true}, ForgetOffer{1}, Wake{1}, Awake{{1}}, Rest(), Recall{1},
      Returned{1}, EnvelopeRing(),
      Envelope{1, 0, Envelope::Kind::parcel, encode(Parcel{1, 16, {}, 8, Parcel::Flag()})}, Bell(),
      Credit{128}, Stalled{true}, Wanted{0}, Withdrawn{1, 0}, Taken{1, Lane::shm, failure},
      ChunkRequest{route::Direction::get, 1, 0, 16, {{1, 0, sample_steps()}}}, Verdict{failure},
      RelayBuffer{{}, sample_bytes}, WantBuffer{{}, 1}, PatternRequest{1, true}, PatternResult{1, failure},
      QueuePairOffer{"sim0", {}, "sim1", {}}, QueuePairAnswer{{}, failure}, room,
      Admission{{}, false, "a remark", false, {room}});
}

inline std::vector<wire::Frame> sample_frames() {
  return with_sample_messages([](const auto&... message) { return std::vector{wire::to_frame(message)...}; });
}

}  // namespace peerlane::test
