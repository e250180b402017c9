#pragma once

// What wire_1.txt was recorded from. Members are set by name, and neighbours differ, so that a change of
// their order shows.

#include <numeric>

#include "channels/messages.hpp"
#include "wire/data_messages.hpp"
#include "wire/mail_messages.hpp"
#include "wire/peer_messages.hpp"
#include "wire/rdma_messages.hpp"
#include "wire/share_messages.hpp"
#include "wire/ticket.hpp"

namespace peerlane::test::wire_1 {

using namespace wire;

template <std::size_t Size = 16>
std::array<std::uint8_t, Size> counting_from(std::uint8_t first) {
  std::array<std::uint8_t, Size> bytes{};
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

inline Ticket ticket(std::uint64_t share) {
  return {.context = counting_from(0x10),
          .share = share,
          .secret = counting_from(0x20),
          .endpoints = {{"192.0.2.1", 5000}, {"2001:db8::1", 5001}, {"node.example", 5002}},
          .network_namespace = 0x31323334};
}

inline Hello hello() {
  return {.oldest = 1,
          .newest = 2,
          .target = counting_from(0x10),
          .purpose = Purpose::dialler_asks,
          .credential = 3,
          .nonce = counting_from(0x30),
          .lane = Lane::tcp,
          .link = 5,
          .interface = 6,
          .encrypts = true};
}

inline Challenge challenge() {
  return {.version = 1,
          .nonce = counting_from(0x40),
          .proof = counting_from(0x50),
          .lanes = {0x16},
          .encrypts = true};
}

inline os::Failure failure() { return {.kind = os::Failure::Kind::revoked, .message = "cause"}; }

inline os::Place place() { return {.numa_node = 1, .pci_path = "pci"}; }

void connection_messages(const auto& use) {
  const route::Nic nic{.name = "eth0",
                       .place = place(),
                       .mbit_per_s = 1000,
                       .addresses = {{counting_from(0x60)}},
                       .is_infiniband = true};
  const Introduction introduction{.key = counting_from<32>(0x70),
                                  .signature = counting_from<64>(0x90),
                                  .lanes = {0x1e},
                                  .peer_timeout_us = 1,
                                  .address_space = 2,
                                  .address_space_at = 3,
                                  .ports = {nic},
                                  .against_rdma = "none",
                                  .expects_rdma = true};
  use("Hello", hello());
  use("Challenge", challenge());
  use("Proof", Proof{.proof = counting_from(1), .introduction = introduction, .interface = nic});
  use("Welcome", Welcome{.introduction = introduction, .interfaces = {nic}, .port = 1, .reached = 2});
  use("Refusal", Refusal{failure()});
  use("Heartbeat", Heartbeat{.round = 1, .received = 2});
  use("Resume", Resume{1});
  use("Goodbye", Goodbye{1});
  use("WantSocket", WantSocket{.link = 1, .lane = Lane::shm, .interface = 3});
  use("SocketAnswer", SocketAnswer{.link = 1, .failure = failure()});
  use("Drain", Drain{1});
  use("Drained", Drained{{1}});
  use("Notice", Notice{"data"});
  use("NoticesRead", NoticesRead{1});
  use("Post", Post{.share = 1, .count = 2});
  use("NotPosted", NotPosted());
  use("Flush", Flush{1});
  use("Flushed", Flushed{{1}});
}

void share_messages(const auto& use) {
  const FlatSelection selection{.shape = {1, 2},
                                .dtype = 3,
                                .distinct = true,
                                .origin = 4,
                                .dims = {{.extent = 5, .stride = layout::segment_stride, .table = {6, 7}}},
                                .pieces = {{.offset = 8, .bytes = 9}}};
  use("Open", Open{.request = 1, .name = "name", .share = 2, .proof = counting_from(3), .granted = true});
  use("Opened", wire::Opened{.request = 1,
                             .share = 2,
                             .proof = counting_from(3),
                             .writable = true,
                             .is_bundle = false,
                             .lease = LeaseSlot{.index = 4, .generation = 5},
                             .entries = {{.name = "key", .region = 6, .selection = selection}},
                             .is_signal = true,
                             .leased_by_message = false});
  use("NotOpened", NotOpened{.request = 1, .failure = failure()});
  use("LeaseTable", LeaseTable());
  use("OfferPart", OfferPart{.id = 1, .size = 2, .fabric = "fabric"});
  use("Offer", Offer{.lane = Lane::cuda_ipc, .id = 2, .address = 3, .size = 4, .handle = "handle"});
  use("Region", wire::Region{.id = 1,
                             .gpu = {{.index = 2, .uuid = counting_from(3)}},
                             .segments = {.addresses = {4, 5}, .sizes = {6, 7}},
                             .offers = {8, 9},
                             .obstacle = "obstacle",
                             .unexpected = true,
                             .domain = "domain",
                             .place = place()});
  use("ForgetRegion", ForgetRegion{.id = 2, .keep_mappings = true});
  use("ForgetOffer", ForgetOffer{1});
  use("Wake", Wake{1});
  use("Awake", Awake{{1}});
  use("Rest", Rest());
  use("Recall", Recall{1});
  use("Returned", Returned{1});
}

void mail_messages(const auto& use) {
  use("Envelope", Envelope{.serial = 2, .tag = 3, .kind = Envelope::Kind::parcel, .body = "body"});
  use("Parcel",
      Parcel{
          .share = 1, .bytes = 2, .sms = {3}, .offset = 4, .flag = {{.index = 5, .value = 6}}, .stamp = 7});
  use("EnvelopeRing", EnvelopeRing());
  use("Bell", Bell());
  use("Credit", Credit{1});
  use("Stalled", Stalled{true});
  use("Wanted", Wanted{1});
  use("Withdrawn", Withdrawn{.serial = 1, .tag = 2});
  use("Taken", Taken{.serial = 1, .lane = Lane::rdma, .failure = failure()});
  use("channel.Hello", channels::Hello{.end = 1, .memory_token = "memory", .signal_token = "signal"});
  use("channel.Ready", channels::Ready{failure()});
  use("channel.Goodbye", channels::Goodbye{1});
}

void data_messages(const auto& use) {
  const Target target{
      .share = 5, .entry = 6, .steps = {{.kind = layout::Step::Kind::take, .arguments = {7, 8}}}};
  const QueuePairAddress address{{.gid = {counting_from(1)},
                                  .lid = 2,
                                  .queue_pair = 3,
                                  .first_packet = 4,
                                  .mtu = 5,
                                  .reads_at_once = 6,
                                  .needs_global_route = true}};
  const Room room{.address = 1, .size = 2, .key = 3};
  use("ChunkRequest", ChunkRequest{.direction = route::Direction::put,
                                   .transfer = 2,
                                   .from = 3,
                                   .bytes = 4,
                                   .targets = {target},
                                   .sms = {9},
                                   .carriage = Carriage::one_sided});
  use("Verdict", Verdict{failure()});
  use("RelayBuffer", RelayBuffer{.gpu = counting_from(1), .size = 2});
  use("WantBuffer", WantBuffer{.gpu = counting_from(1), .trial_milliseconds = 2});
  use("PatternRequest", PatternRequest{.seed = 2, .checks = true});
  use("PatternResult", PatternResult{.wrong_bytes = 2, .failure = failure()});
  use("QueuePairOffer",
      QueuePairOffer{.port = "to", .gid = {counting_from(0x20)}, .from_port = "from", .address = address});
  use("QueuePairAnswer", QueuePairAnswer{.address = address, .failure = failure()});
  use("Room", room);
  use("Admission", Admission{.failure = failure(),
                             .is_declined = false,
                             .remark = "remark",
                             .is_fallback = true,
                             .keys = {room}});
}

/// Passes each to `use`, with its name.
void each_message(const auto& use) {
  connection_messages(use);
  share_messages(use);
  mail_messages(use);
  data_messages(use);
}

}  // namespace peerlane::test::wire_1
