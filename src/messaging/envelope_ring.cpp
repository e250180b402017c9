#include "messaging/envelope_ring.hpp"

#include <array>
#include <cstring>

#include "cuda/gpu.hpp"
#include "memory/host_block.hpp"

namespace peerlane::messaging {
namespace {

constexpr std::uint64_t line = 64;
constexpr std::uint64_t capacity = 256 << 10;

/// It begins a line, and the body follows it. The serial is written last.
struct Header {
  std::atomic<std::uint64_t> serial;
  std::int64_t tag;
  wire::Envelope::Kind kind;
  std::atomic<std::uint32_t> body_bytes;
};

constexpr std::uint64_t record_bytes(std::size_t body) {
  return (sizeof(Header) + body + line - 1) / line * line;
}

/// A record never wraps: the one that crosses the end runs on into spare room, and ends the lap.
std::uint64_t position_after(std::uint64_t position, std::size_t body) {
  return std::min(position + record_bytes(body), position - position % capacity + capacity);
}

}  // namespace

struct EnvelopeRing::Shared {
  alignas(128) std::atomic<std::uint64_t> read;
  alignas(128) std::atomic<Wake> wake;
  alignas(128) std::array<char, capacity + record_bytes(wire::Envelope::max_body_bytes)> records;
  std::array<Baton, EnvelopeRing::flags> batons;

  Header& at(std::uint64_t offset) { return *reinterpret_cast<Header*>(&records[offset]); }
};

EnvelopeRing::EnvelopeRing() {
  // Peers of other releases map it too, so this is part of the protocol.
  static_assert(offsetof(Header, tag) == 8 && offsetof(Header, kind) == 16 &&
                offsetof(Header, body_bytes) == 20);
  static_assert(offsetof(Shared, wake) == 128 && offsetof(Shared, records) == 256 &&
                offsetof(Shared, batons) == 328'000);
  static_assert(offsetof(Baton, ready) == 64 && offsetof(Baton, packed) == 128 &&
                offsetof(Baton, taken) == 136 && offsetof(Baton, disputed) == 144);
  static_assert(capacity == 256 << 10 && flags == 1024 && sizeof(Baton) == 192);

  memory::Allocation allocation = memory::allocate_on_host(sizeof(Shared));
  block_ = std::move(allocation.block);
  fd_ = std::move(allocation.fd);
  shared_ = reinterpret_cast<Shared*>(block_->address());
}

EnvelopeRing::EnvelopeRing(const os::SharedFd& fd)
    : block_(memory::map_on_host(fd, sizeof(Shared))),
      shared_(reinterpret_cast<Shared*>(block_->address())) {}

bool EnvelopeRing::write(const EnvelopeView& envelope) {
  const std::uint64_t next = position_after(position_, envelope.body.size());
  if (next - known_read_ > capacity) known_read_ = shared().read.load(std::memory_order_acquire);
  if (next - known_read_ > capacity) return false;

  const std::uint64_t offset = std::exchange(position_, next) % capacity;
  Header& header = shared().at(offset);
  envelope.body.copy(&shared().records[offset + sizeof(Header)], envelope.body.size());
  header.tag = envelope.tag;
  header.kind = envelope.kind;
  header.body_bytes.store(envelope.body.size(), std::memory_order_relaxed);
  // Sequentially consistent, like the request for a bell, so that one side or the other sees.
  header.serial = envelope.serial;
  return true;
}

bool EnvelopeRing::should_ring_bell(wire::Envelope::Kind written) {
  const Wake least = written == wire::Envelope::Kind::parcel ? Wake::for_parcels : Wake::always;
  return shared().wake >= least && shared().wake.exchange(Wake::never) != Wake::never;
}

std::optional<EnvelopeView> EnvelopeRing::peek(std::uint64_t serial) const {
  const std::uint64_t offset = position_ % capacity;
  const Header& header = shared().at(offset);
  if (header.serial != serial) return std::nullopt;
  const std::size_t bytes = header.body_bytes.load(std::memory_order_relaxed);

  return EnvelopeView{serial, header.tag, header.kind, {&shared().records[offset + sizeof(Header)], bytes}};
}

void EnvelopeRing::pop(const EnvelopeView& peeked) {
  const std::uint64_t next = position_after(position_, peeked.body.size());
  // On a later lap, the bytes of this body must not pass for a serial.
  for (position_ += line; position_ < next; position_ += line)
    shared().at(position_ % capacity).serial.store(0, std::memory_order_relaxed);
  shared().read.store(next, std::memory_order_release);
}

const std::atomic<std::uint64_t>& EnvelopeRing::next_serial() const {
  return shared().at(position_ % capacity).serial;
}

EnvelopeRing::Wake EnvelopeRing::wake() const { return shared().wake; }

void EnvelopeRing::set_wake(Wake wanted) { shared().wake = wanted; }

bool EnvelopeRing::pin(int gpu) {
  if (is_pinned_) return true;
  const cuda::OnGpu on_gpu(gpu);
  block_->pin(gpu);
  return is_pinned_ = cuda::inspect(block_->address()).is_pinned;
}

Baton& EnvelopeRing::baton(wire::Parcel::Flag named) const {
  if (named.index >= flags) wire::throw_malformed();
  return shared().batons[named.index];
}

sync::Flag EnvelopeRing::flag(wire::Parcel::Flag named) {
  return {{shared_from_this(), &baton(named).ready}, named.value};
}

}  // namespace peerlane::messaging
