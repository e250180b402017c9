#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "os/failure.hpp"
#include "peerlane/detail/channel_memory.hpp"

namespace peerlane::channels {

using Request = detail::ChannelRequest;

/// The host's side of the pinned memory of one end.
class Mailbox {
 public:
  explicit Mailbox(int gpu);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() = default;

  detail::ChannelMailbox* for_kernels() const { return &memory_->shared; }

  /// For the end's own thread to copy from and to.
  std::uint64_t* spare_word() const { return &memory_->spare_word; }

  /// The oldest request that is not done, once its kernel has finished writing it.
  std::optional<Request> peek() const;
  void mark_done();

  /// Makes waits give up, and refuses new requests.
  void close();
  /// Tells kernels that the requests which are left will never be done.
  void stop();

  /// The first call that a kernel was refused, if any.
  std::optional<detail::ChannelRefusal> refusal() const;

 private:
  struct Memory {
    detail::ChannelMailbox shared;
    std::uint64_t spare_word;
  };

  std::shared_ptr<Memory> memory_;
  std::uint64_t done_ = 0;
};

/// For any cause but `closed`.
os::Failure explain(const detail::ChannelRefusal& refusal, std::uint64_t near_bytes, std::uint64_t far_bytes);

}  // namespace peerlane::channels
