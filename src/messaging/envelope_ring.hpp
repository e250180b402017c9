#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "memory/block.hpp"
#include "sync/counter.hpp"
#include "wire/mail_messages.hpp"

namespace peerlane::messaging {

/// An envelope whose body lies elsewhere.
struct EnvelopeView {
  std::uint64_t serial;
  std::int64_t tag;
  wire::Envelope::Kind kind;
  std::string_view body;
};

/// Envelopes in shared memory, from one sender to one receiver. A small one is a single cache line, which the
/// receiver polls. Beside them are flags, by which the two sides' streams hand over.
class EnvelopeRing : public std::enable_shared_from_this<EnvelopeRing> {
 public:
  static constexpr std::uint32_t flags = 1024;

  /// The sender's end.
  EnvelopeRing();
  /// The receiver's.
  explicit EnvelopeRing(const os::SharedFd& fd);

  const os::SharedFd& fd() const { return fd_; }

  /// False if there is no room.
  bool write(const EnvelopeView& envelope);
  /// After `write`: true, once, if the receiver must be woken.
  bool should_ring_bell();

  /// The next envelope, if it has that serial. It stays until `pop`.
  std::optional<EnvelopeView> peek(std::uint64_t serial) const;
  void pop(const EnvelopeView& peeked);
  /// Look at the ring once more after asking.
  void ask_for_bell(bool wanted);

  /// True if streams can use the flags.
  bool pin(int gpu);
  sync::Flag flag(wire::Parcel::Flag named);

 private:
  struct Shared;

  Shared& shared() const;

  std::shared_ptr<memory::Block> block_;
  os::SharedFd fd_;
  /// Bytes in all, as this end has written or read them.
  std::uint64_t position_ = 0;
  std::uint64_t known_read_ = 0;
  std::atomic<bool> is_pinned_ = false;
};

}  // namespace peerlane::messaging
