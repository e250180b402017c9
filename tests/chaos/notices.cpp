#include "chaos/notices.hpp"

#include <stdexcept>
#include <utility>

namespace peerlane::test::chaos {

void Notices::on(std::uint64_t serial, Handler handler) {
  const std::lock_guard lock(mutex_);
  by_text_[std::to_string(serial)].handler = std::move(handler);
}

void Notices::handle(const Event& notice) {
  const std::lock_guard lock(mutex_);
  const auto found = by_text_.find(notice.data);
  if (found == by_text_.end())
    throw std::logic_error("a notice came that nobody was to send: " + notice.data);
  if (std::exchange(found->second.has_come, true))
    throw std::logic_error("a notice came twice: " + notice.data);
  found->second.handler(notice.peer);
}

}  // namespace peerlane::test::chaos
