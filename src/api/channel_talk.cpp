#include "api/channel_talk.hpp"

namespace peerlane::detail {
namespace {

using namespace channels;

std::atomic<std::uint32_t> ends_made;

Tensor tensor_of(const std::shared_ptr<std::string>& bytes) {
  return {.data = bytes->data(),
          .shape = {static_cast<std::int64_t>(bytes->size())},
          .device = Device::cpu(),
          .owner = bytes};
}

/// Losing the peer fails these transfers, which the channel reports itself.
Transfer unlogged(Transfer transfer) {
  Access::of(transfer).status()->observed = true;
  return transfer;
}

}  // namespace

ChannelTalk::ChannelTalk(Peer peer, std::shared_ptr<Lifeline> lifeline)
    : peer_(std::move(peer)), lifeline_(std::move(lifeline)), end_(ends_made++) {}

void ChannelTalk::say_hello(std::int64_t tag, std::string memory_token, std::string signal_token) {
  // Two threads that make ends of one tag must send and receive in the same order.
  struct Pairing {
    std::mutex mutex;
  };
  const std::lock_guard lock(os::per_process<Pairing>().mutex);
  send(hello_tag(tag), wire::encode(Hello{end_, std::move(memory_token), std::move(signal_token)}));
  hello_ = expect(hello_tag(tag));
}

void ChannelTalk::say_ready(std::optional<os::Failure> failure) {
  if (std::exchange(said_ready_, true)) return;
  if (failure && failure->message.size() > max_message_bytes / 2)
    failure->message.resize(max_message_bytes / 2);
  send(end_tag(end_), wire::encode(Ready{std::move(failure)}));
}

void ChannelTalk::say_goodbye(std::uint64_t posted) { send(end_tag(end_), wire::encode(Goodbye{posted})); }

std::optional<Hello> ChannelTalk::hello() {
  std::optional<Hello> hello = read<Hello>(hello_);
  if (hello && !ready_) {
    ready_ = expect(end_tag(hello->end));
    goodbye_ = expect(end_tag(hello->end));
  }
  return hello;
}

std::optional<Ready> ChannelTalk::ready() const { return read<Ready>(ready_); }

std::optional<Goodbye> ChannelTalk::goodbye() const { return read<Goodbye>(goodbye_); }

void ChannelTalk::send(std::int64_t tag, std::string bytes) const {
  const Tensor message = tensor_of(std::make_shared<std::string>(std::move(bytes)));
  unlogged(detail::send(peer_, message, {.tag = tag, .after = After{}}));
}

ChannelTalk::Expected ChannelTalk::expect(std::int64_t tag) const {
  const auto buffer = std::make_shared<std::string>(max_message_bytes, '\0');
  const Transfer transfer = unlogged(detail::recv(peer_, tensor_of(buffer), {.tag = tag, .after = After{}}));
  transfer.on_done([lifeline = lifeline_] { lifeline->wake(); });
  return {buffer, transfer};
}

template <class Message>
std::optional<Message> ChannelTalk::read(const std::optional<Expected>& expected) {
  if (!expected || !expected->transfer.done()) return std::nullopt;
  expected->transfer.wait();
  return wire::decode<Message>(std::string_view(*expected->buffer).substr(0, expected->transfer.nbytes()));
}

}  // namespace peerlane::detail
