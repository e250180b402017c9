// send, recv, notify and flush.

#include <fmt/core.h>

#include "api/ordering.hpp"
#include "layout/overlap.hpp"

namespace peerlane {
namespace {

using detail::Access;
using SharedView = std::shared_ptr<const shares::View>;

const MessageOptions& with_public_tag(const MessageOptions& options) {
  if (options.tag < 0)
    throw std::invalid_argument(fmt::format("a tag must not be negative, and this is {}", options.tag));
  return options;
}

SharedView for_one_message(const Peer& peer, const Tensor& tensor) {
  Access::of(peer).core->check_open();
  auto view = std::make_shared<const shares::View>(shares::View::of(tensor));
  view->region()->keep_mappings();
  return view;
}

messaging::Posting posting_for(const Peer& peer, SharedView view, const MessageOptions& options) {
  const auto& [core, connection] = Access::of(peer);
  core->check_open();
  if (view->is_far()) throw std::invalid_argument("send and recv take near memory; a far view is for copy");
  view->region()->check_usable();
  if (view->is_live())
    view = std::make_shared<const shares::View>(
        detail::with_lists_read(*core, *view, options.after, options.stream));
  return {connection, std::move(view), options.tag, options.use_sms};
}

void check_buffer(const shares::View& buffer) {
  if (!buffer.writable()) throw std::invalid_argument("a receive's buffer is read-only memory");
  const layout::Access access{&buffer.selection(), buffer.segments().addresses, true};
  if (buffer.selection().nbytes() > 0 && layout::find_overlap({&access, 1}))
    throw std::invalid_argument("a receive's buffer overlaps itself, so some bytes would be written twice");
}

Transfer send_view(const Peer& peer, SharedView message, const MessageOptions& options) {
  const detail::SharedCore& core = Access::of(peer).core;
  messaging::Posting posting = posting_for(peer, std::move(message), options);
  detail::Order order = detail::order_of(options.after, options.stream, {&posting.view->region(), 1});
  return Access::make<Transfer>(detail::TransferHandle{
      core, core->post_office.send(std::move(posting), std::move(order.after), order.stream)});
}

Transfer receive_view(const Peer& peer, SharedView buffer, const MessageOptions& options) {
  const detail::SharedCore& core = Access::of(peer).core;
  messaging::Posting posting = posting_for(peer, std::move(buffer), options);
  check_buffer(*posting.view);
  detail::Order order = detail::order_of(options.after, options.stream, {&posting.view->region(), 1});
  auto [status, receiver] =
      core->post_office.receive(std::move(posting), std::move(order.after), order.stream);
  return Access::make<Transfer>(detail::TransferHandle{core, std::move(status), std::move(receiver)});
}

}  // namespace

Transfer detail::send(const Peer& peer, const Tensor& message, const MessageOptions& options) {
  return send_view(peer, for_one_message(peer, message), options);
}

Transfer detail::recv(const Peer& peer, const Tensor& buffer, const MessageOptions& options) {
  return receive_view(peer, for_one_message(peer, buffer), options);
}

Transfer Peer::send(const View& message, const MessageOptions& options) const {
  return send_view(*this, Access::share(message), with_public_tag(options));
}

Transfer Peer::send(const Tensor& message, const MessageOptions& options) const {
  return detail::send(*this, message, with_public_tag(options));
}

Transfer Peer::recv(const View& buffer, const MessageOptions& options) const {
  return receive_view(*this, Access::share(buffer), with_public_tag(options));
}

Transfer Peer::recv(const Tensor& buffer, const MessageOptions& options) const {
  return detail::recv(*this, buffer, with_public_tag(options));
}

Transfer Peer::notify(std::string data, const Ordering& ordering) const {
  const auto& [core, peer] = Access::of(*this);
  core->check_open();
  const auto nothing = transfer::Prepared::without_bytes(core->post_office.live(peer));
  return Access::make<Transfer>(detail::TransferHandle{
      core, detail::start(*core, nothing, detail::order_of(ordering.after, ordering.stream),
                          {.notice = std::move(data), .counts = false})});
}

void Peer::flush(TimeLimit timeout) const {
  const auto& [core, peer] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  core->check_open();
  core->post_office.flush(peer, deadline);
}

}  // namespace peerlane
