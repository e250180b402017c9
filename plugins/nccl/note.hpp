#pragma once

// What the two ends of a connection tell each other, as peerlane's notices.
//
// The receiver says where it wants each message, and the sender puts it there. Over TCP a sender need not
// wait to be told: it may run ahead into the receiver's spool, a ring whose positions only ever grow.

#include <cstdint>
#include <string>

namespace peerlane::nccl {

/// Changes with the notes, and travels in NCCL's handle.
constexpr std::uint32_t protocol_version = 1;

/// Names a listener, an end of a connection or a share, within its process.
using Id = std::uint64_t;

struct Note {
  enum class Kind : std::uint32_t {
    hello,     ///< To a listener.
    accepted,  ///< The spool is `share`, and has `bytes`, which may be none.
    wanted,    ///< `message` should go to `offset` in `share`, and may have `bytes`.
    freed,     ///< Only tells of `spool_position`.
    forget,    ///< `share` is gone.
    placed,    ///< `message` has `bytes`. It is where it was wanted.
    spooled,   ///< `message` has `bytes`, at `offset` in the spool.
    letter,    ///< `message` is the body.
    closed,    ///< The body says why.
  };

  Kind kind{};
  std::uint32_t is_on_gpu = 0;  ///< Of `wanted`.
  Id to = 0;
  Id from = 0;
  std::uint64_t message = 0;  ///< They count from 0.
  Id share = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  /// From the sender: where the message's room in the spool ends. From the receiver: how far it is free.
  std::uint64_t spool_position = 0;

  bool has_body() const { return kind == Kind::letter || kind == Kind::closed; }
};

/// A note as it travels. A notice holds one that has a body, or any number that have none.
std::string encode(const Note& note, std::string_view body = {});

}  // namespace peerlane::nccl
