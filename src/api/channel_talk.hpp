#pragma once

#include "api/handles.hpp"
#include "channels/lifeline.hpp"
#include "channels/messages.hpp"

namespace peerlane::detail {

/// The messages between one end of a channel and the other. Every one is sent and has a receive, even if its
/// end is closed first, so that later ends of the tag still pair up.
class ChannelTalk {
 public:
  /// Each arrival wakes `lifeline`.
  ChannelTalk(Peer peer, std::shared_ptr<channels::Lifeline> lifeline);

  void say_hello(std::int64_t tag, std::string memory_token, std::string signal_token);
  /// Only the first call counts.
  void say_ready(std::optional<os::Failure> failure);
  void say_goodbye(std::uint64_t posted);

  // Nothing until it has come. They throw if it never will. The others may be asked for once the hello is
  // here.
  std::optional<channels::Hello> hello();
  std::optional<channels::Ready> ready() const;
  std::optional<channels::Goodbye> goodbye() const;

 private:
  struct Expected {
    std::shared_ptr<std::string> buffer;
    Transfer transfer;
  };

  void send(std::int64_t tag, std::string bytes) const;
  Expected expect(std::int64_t tag) const;
  template <class Message>
  static std::optional<Message> read(const std::optional<Expected>& expected);

  Peer peer_;
  std::shared_ptr<channels::Lifeline> lifeline_;
  std::uint32_t end_;
  bool said_ready_ = false;
  std::optional<Expected> hello_;
  std::optional<Expected> ready_;
  std::optional<Expected> goodbye_;
};

}  // namespace peerlane::detail
