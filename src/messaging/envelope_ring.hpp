#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "memory/block.hpp"
#include "sync/counter.hpp"
#include "sync/index_pool.hpp"
#include "wire/mail_messages.hpp"

namespace peerlane::messaging {

/// An envelope whose body lies elsewhere.
struct EnvelopeView {
  std::uint64_t serial;
  std::int64_t tag;
  wire::Envelope::Kind kind;
  std::string_view body;
};

/// How two streams hand a parcel over. Each word is set to the parcel's number, and the numbers only grow.
struct Baton {
  /// The sender's shuttle is running; or the receiver has given up.
  sync::Counter begun;
  /// The bytes are there; or the receiver has given up, and released its stream.
  sync::Counter ready;
  /// The sender's kernel has ended.
  std::atomic<std::uint64_t> packed;
  /// The receiver's has.
  std::atomic<std::uint64_t> taken;
  /// That kernel may have run too early, so only a `Taken` frame counts.
  std::atomic<std::uint64_t> disputed;
};

/// Envelopes in shared memory, from one sender to one receiver. A small one is a single cache line, which the
/// receiver polls. Beside them are the batons.
class EnvelopeRing : public std::enable_shared_from_this<EnvelopeRing> {
 public:
  static constexpr std::uint32_t flags = 1024;

  /// What the receiver wants to be woken for.
  enum class Wake : std::uint32_t { never, for_parcels, always };

  /// The sender's end.
  EnvelopeRing();
  /// The receiver's.
  explicit EnvelopeRing(const os::SharedFd& fd);

  const os::SharedFd& fd() const { return fd_; }

  /// False if there is no room.
  bool write(const EnvelopeView& envelope);
  /// After `write`: true, once, if the receiver must be woken.
  bool should_ring_bell(wire::Envelope::Kind written);

  /// The next envelope, if it has that serial. It stays until `pop`. Check the size of its body, which is the
  /// sender's word, before you touch that.
  std::optional<EnvelopeView> peek(std::uint64_t serial) const;
  void pop(const EnvelopeView& peeked);
  /// Where the next envelope's serial will appear. Any thread may watch it.
  const std::atomic<std::uint64_t>& next_serial() const;

  Wake wake() const;
  /// Look at the ring once more after this.
  void set_wake(Wake wanted);

  /// True if streams can use the flags.
  bool pin(int gpu);
  /// For the sender. The ring must outlive it.
  sync::LentIndex lend_flag() { return lent_flags_.lend(); }
  Baton& baton(wire::Parcel::Flag named) const;
  /// Its `ready`.
  sync::Flag flag(wire::Parcel::Flag named);

 private:
  struct Shared;

  Shared& shared() const { return *shared_; }

  std::shared_ptr<memory::Block> block_;
  os::SharedFd fd_;
  Shared* shared_ = nullptr;
  /// Bytes in all, as this end has written or read them.
  std::uint64_t position_ = 0;
  std::uint64_t known_read_ = 0;
  std::atomic<bool> is_pinned_ = false;
  sync::IndexPool<flags> lent_flags_;
};

}  // namespace peerlane::messaging
