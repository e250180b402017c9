// send, recv, notify and flush.

#include <fmt/core.h>

#include "api/index_lists.hpp"
#include "api/ordering.hpp"
#include "layout/overlap.hpp"

namespace peerlane {
namespace {

using detail::Access;
using SharedView = std::shared_ptr<const shares::View>;

const MessageOptions& checked(const MessageOptions& options) {
  if (options.tag < 0)
    throw std::invalid_argument(fmt::format("a tag must not be negative, and this is {}", options.tag));
  if (options.max_sms) route::SmLimit::of(options.max_sms);
  return options;
}

SharedView for_one_message(const Peer& peer, const Tensor& tensor) {
  Access::of(peer).core->check_open();
  auto view = std::make_shared<const shares::View>(shares::View::of(tensor));
  view->region()->keep_mappings();
  return view;
}

messaging::Posting posting_for(const Peer& peer, SharedView view, const MessageOptions& options) {
  const auto& [core, connection, shortcut] = Access::of(peer);
  core->check_open();
  core->engine.traffic().check_room();
  if (view->is_far()) throw std::invalid_argument("send and recv take near memory; a far view is for copy");
  view->region()->check_usable();
  if (view->is_live())
    view = std::make_shared<const shares::View>(
        detail::with_lists_read(*core, *view, options.after, options.stream));
  return {connection, std::move(view), options.tag, route::SmLimit::of(options.max_sms)};
}

void check_buffer(const shares::View& buffer) {
  if (!buffer.writable()) throw std::invalid_argument("a receive's buffer is read-only memory");
  const layout::Access access{&buffer.selection(), buffer.segments().addresses, true};
  if (buffer.selection().nbytes() > 0 && layout::find_overlap({&access, 1}))
    throw std::invalid_argument("a receive's buffer overlaps itself, so some bytes would be written twice");
}

/// The view's bytes, if nothing about this call keeps them from going as a letter, or coming as one.
std::optional<std::span<char>> as_letter(const Peer& peer, const shares::View& view,
                                         const MessageOptions& options) {
  Access::of(peer).core->check_open();
  if (options.stream || (options.after && !options.after->empty()) || view.is_far() || view.is_live())
    return std::nullopt;
  const std::optional<std::span<char>> bytes = messaging::in_place(view);
  return bytes && bytes->size() <= wire::Envelope::max_body_bytes ? bytes : std::nullopt;
}

std::optional<Transfer> send_at_once(const Peer& peer, const shares::View& view,
                                     const MessageOptions& options) {
  const auto& [core, connection, shortcut] = Access::of(peer);
  const auto letter = as_letter(peer, view, options);
  const auto lane = letter ? core->post_office.send_at_once(*shortcut, connection, view, *letter, options.tag)
                           : std::nullopt;
  if (!lane) return std::nullopt;

  // Nothing tells such sends apart but their lane and size, so a run of them shares one handle.
  using Kind = std::pair<Lane, std::size_t>;
  thread_local std::pair<Kind, std::shared_ptr<detail::TransferHandle>> last;
  if (const Kind kind(*lane, letter->size()); !last.second || last.first != kind)
    last = {kind, std::make_shared<detail::TransferHandle>(
                      nullptr, messaging::finished_letter(*lane, letter->size()))};
  return Access::make_transfer(last.second);
}

std::optional<Transfer> post_slip(const Peer& peer, SharedView& view, const MessageOptions& options) {
  const auto& [core, connection, shortcut] = Access::of(peer);
  const auto buffer = as_letter(peer, *view, options);
  if (!buffer || !view->writable()) return std::nullopt;
  const auto* receiver = core->post_office.receiver_at_once(*shortcut, connection, options.tag);
  if (receiver == nullptr) return std::nullopt;
  auto handle = os::make_inert_after_fork<detail::TransferHandle>(core, nullptr, *receiver);
  if (!(*receiver)->post(handle->slip(), view, *buffer, options.tag)) return std::nullopt;
  return Access::make_transfer(std::move(handle));
}

/// Leaves the GPU work that it is ordered after to the stream.
bool may_take_shuttle(detail::Order& order) {
  if (!order.stream || order.stream->capture != nullptr) return false;
  order.after.hand_to(*order.stream);
  return order.after.are_met();
}

Transfer send_view(const Peer& peer, SharedView message, const MessageOptions& options) {
  const auto& [core, connection, shortcut] = Access::of(peer);
  messaging::Posting posting = posting_for(peer, std::move(message), options);
  detail::Order order = detail::order_of(options.after, options.stream, {&posting.view->region(), 1});
  transfer::SharedStatus status;
  if (may_take_shuttle(order)) status = core->post_office.send_by_shuttle(*shortcut, posting, *order.stream);
  if (!status) status = core->post_office.send(std::move(posting), std::move(order.after), order.stream);
  return Access::make_transfer(core, std::move(status));
}

Transfer receive_view(const Peer& peer, SharedView buffer, const MessageOptions& options) {
  if (auto posted = post_slip(peer, buffer, options)) return std::move(*posted);
  const auto& [core, connection, shortcut] = Access::of(peer);
  messaging::Posting posting = posting_for(peer, std::move(buffer), options);
  check_buffer(*posting.view);
  detail::Order order = detail::order_of(options.after, options.stream, {&posting.view->region(), 1});
  if (may_take_shuttle(order)) {
    if (auto status = core->post_office.receive_by_shuttle(*shortcut, posting, *order.stream))
      return Access::make_transfer(core, std::move(status));
  }
  auto [status, receiver] =
      core->post_office.receive(std::move(posting), std::move(order.after), order.stream);
  return Access::make_transfer(
      os::make_inert_after_fork<detail::TransferHandle>(core, std::move(status), std::move(receiver)));
}

}  // namespace

Transfer detail::send(const Peer& peer, const Tensor& message, const MessageOptions& options) {
  SharedView view = for_one_message(peer, message);
  if (auto sent = send_at_once(peer, *view, options)) return std::move(*sent);
  return send_view(peer, std::move(view), options);
}

Transfer detail::recv(const Peer& peer, const Tensor& buffer, const MessageOptions& options) {
  return receive_view(peer, for_one_message(peer, buffer), options);
}

Transfer Peer::send(const View& message, const MessageOptions& options) const {
  if (auto sent = send_at_once(*this, Access::of(message).view, checked(options))) return std::move(*sent);
  return send_view(*this, Access::share(message), options);
}

Transfer Peer::send(const Tensor& message, const MessageOptions& options) const {
  return detail::send(*this, message, checked(options));
}

Transfer Peer::recv(const View& buffer, const MessageOptions& options) const {
  return receive_view(*this, Access::share(buffer), checked(options));
}

Transfer Peer::recv(const Tensor& buffer, const MessageOptions& options) const {
  return detail::recv(*this, buffer, checked(options));
}

Transfer Peer::notify(std::string data, const Ordering& ordering) const {
  const auto& [core, peer, shortcut] = Access::of(*this);
  core->check_open();
  core->engine.traffic().check_room();
  const auto nothing = transfer::Prepared::without_bytes(core->post_office.live(peer));
  return Access::make_transfer(
      core, detail::start(*core, nothing, detail::order_of(ordering.after, ordering.stream),
                          {.notice = std::move(data), .counts = false}));
}

void Peer::flush(TimeLimit timeout) const {
  const auto& [core, peer, shortcut] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  core->check_open();
  core->post_office.flush(peer, deadline);
}

}  // namespace peerlane
