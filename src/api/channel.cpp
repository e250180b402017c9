#include "api/channel_end.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;

void check_memory(const detail::SharedCore& core, const View& memory) {
  const auto& [owner, view] = Access::of(memory);
  if (view.is_far() || owner != core)
    throw std::invalid_argument("a channel's memory must be near, and of the context that has the peer");
  if (!memory.device().is_cuda()) throw std::invalid_argument("a channel's memory must be on a GPU");
  if (!memory.writable()) throw std::invalid_argument("a channel's memory must be writable");
  if (memory.nbytes() == 0) throw std::invalid_argument("a channel's memory must not be empty");
  if (view.is_live())
    throw std::invalid_argument("a channel's memory must be contiguous, and have no index list");
  view.region()->check_usable();

  layout::Sequence sequence;
  sequence.append(view.selection(), view.segments().addresses);
  if (sequence.runs() != 1) throw std::invalid_argument("a channel's memory must be contiguous");
  if (layout::Cursor(sequence, 0).peek().address % sizeof(std::uint64_t) != 0)
    throw std::invalid_argument("a channel's memory must start at a multiple of 8 bytes");
}

}  // namespace

Channel Peer::channel(const View& memory, const ChannelOptions& options) const {
  const detail::SharedCore& core = Access::of(*this).core;
  core->check_open();
  if (options.tag < 0 || options.tag > channels::max_tag)
    throw std::invalid_argument(fmt::format("a channel's tag must be from 0 to 2^60, not {}", options.tag));
  check_memory(core, memory);
  const auto end = os::make_inert_after_fork<std::shared_ptr<detail::ChannelEnd>>(
      detail::ChannelEnd::start(*this, memory.reshape({-1}).view(DType::uint8), options));
  return Channel({end, end->get()});
}

Channel::Channel(std::shared_ptr<detail::ChannelEnd> end) : end_(std::move(end)) {}

Channel::Channel(Channel&&) noexcept = default;

Channel& Channel::operator=(Channel&& other) noexcept {
  Channel replaced(std::move(other));
  end_.swap(replaced.end_);
  return *this;
}

Channel::~Channel() {
  try {
    close();
  } catch (const std::exception& error) {
    os::log(LogLevel::warning, "a channel was dropped while in use, and closes once it is not: {}",
            error.what());
  }
}

detail::ChannelEnd& Channel::end() const {
  if (!end_) throw std::invalid_argument("this channel has been moved from");
  end_->check_not_inherited();
  return *end_;
}

DeviceChannel Channel::device_handle(TimeLimit timeout) const { return end().connection(timeout).handle; }

Route Channel::route(TimeLimit timeout) const { return end().connection(timeout).route; }

std::exception_ptr Channel::error() const {
  const std::optional<os::Failure> failure = end().failure();
  return failure ? failure->exception() : nullptr;
}

void Channel::close(TimeLimit timeout) {
  if (end_) end_->close(timeout);
}

}  // namespace peerlane
