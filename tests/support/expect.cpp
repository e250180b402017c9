#include "support/expect.hpp"

#include <algorithm>
#include <thread>

namespace peerlane::test {

testing::AssertionResult throws(const std::type_info& expected, const std::function<void()>& action,
                                const std::vector<std::string>& words) {
  try {
    action();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    if (typeid(error) != expected) {
      return testing::AssertionFailure() << "threw " << typeid(error).name() << ": " << message;
    }
    for (const std::string& word : words) {
      if (message.find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "the message lacks \"" << word << "\": " << message;
      }
    }
    return testing::AssertionResult(!message.empty()) << "with the message \"" << message << '"';
  }
  return testing::AssertionFailure() << "threw nothing";
}

testing::AssertionResult succeeds(const Transfer& transfer) {
  try {
    transfer.wait(patience);
    return testing::AssertionSuccess();
  } catch (const Error& error) {
    return testing::AssertionFailure() << error.what() << "\nroute: " << to_string(transfer.route());
  }
}

testing::AssertionResult stays_pending(const Transfer& transfer) {
  return throws<Timeout>([&] { transfer.wait(moment); });
}

void expect_lost(Context& context, const Peer& peer) {
  const std::optional<Event> event = context.next_event(patience);
  ASSERT_TRUE(event);
  EXPECT_EQ(event->kind, Event::Kind::lost);
  EXPECT_EQ(event->peer, peer);
  EXPECT_NE(event->data, "");
  EXPECT_FALSE(peer.connected());
  EXPECT_FALSE(context.next_event(moment));
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

CapturedLog::CapturedLog() {
  set_log_handler([this](LogLevel level, std::string_view message) {
    const std::scoped_lock lock(mutex_);
    if (level >= LogLevel::warning) lines_.emplace_back(message);
  });
}

CapturedLog::~CapturedLog() { set_log_handler({}); }

int CapturedLog::count(std::string_view part) const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(std::ranges::count_if(
      lines_, [&](const std::string& line) { return line.find(part) != std::string::npos; }));
}

std::string CapturedLog::text() const {
  const std::scoped_lock lock(mutex_);
  std::string joined;
  for (const std::string& line : lines_) joined += line + '\n';
  return joined;
}

}  // namespace peerlane::test
