// A connected peer that ignores its windows is given up at a bounded cost.

#include <gtest/gtest.h>

#include "api/handles.hpp"

namespace peerlane {
namespace {

using namespace std::chrono_literals;

class Flood : public testing::Test {
 protected:
  /// Sends what `next` gives for 1, 2 and so on, until the victim gives up, and returns its reason.
  template <class Next>
  std::string cause_of_loss(Next next) {
    for (std::uint64_t count = 1; count < 5000 && !connection->is_lost(); ++count) {
      connection->send(next(count));
      if (count % 16 == 0) connection->confirm(os::Clock::now() + 30s);
    }
    std::optional<Event> event;
    while ((event = victim.next_event(30s)) && event->kind != Event::Kind::lost) {
    }
    return event ? event->data : "";
  }

  Context victim;
  Context flooder;
  peers::SharedPeer connection = detail::Access::of(flooder.connect(victim.address())).peer;
  const std::string body = std::string(64 << 10, 'x');
};

TEST_F(Flood, OfMessages) {
  const std::string cause =
      cause_of_loss([&](std::uint64_t serial) { return wire::Envelope{.serial = serial, .body = body}; });
  EXPECT_NE(cause.find("than it had credit for"), std::string::npos) << cause;
}

TEST_F(Flood, OfNotices) {
  const std::string cause = cause_of_loss([&](std::uint64_t) { return wire::Notice{body}; });
  EXPECT_NE(cause.find("more notices than it had room for"), std::string::npos) << cause;
}

}  // namespace
}  // namespace peerlane
