#pragma once

#include <memory>
#include <vector>

#include "support/party.hpp"

namespace peerlane::test {

/// The most that is sent without waiting for the receive, in one message and in all.
constexpr std::int64_t eager_limit = 64 * kib;
constexpr std::int64_t window = 512 * kib;

/// Two parties, of which the near one is in this process and has dialled.
struct Conversation {
  explicit Conversation(const Wiring& wiring, std::int64_t size = mib, const Options& options = {});

  /// Whether one message gets through, and both slabs then match their models.
  testing::AssertionResult delivers(Party& from, Party& to, const Selection& message, const Selection& buffer,
                                    const How& how = {});
  /// Returns once `to` has heard of the sends that `from` could announce.
  static void catch_up(Party& from, Party& to);
  testing::AssertionResult matches_models();

  Party far;
  Party near;
};

/// Tests that begin with a conversation.
class ConversationTest : public WiredTest {
 protected:
  void SetUp() override;
  /// Replaces the conversation.
  void begin(std::int64_t size, const Options& options = {});

  Party& near() { return conversation_->near; }
  Party& far() { return conversation_->far; }
  Conversation& both() { return *conversation_; }

 private:
  std::unique_ptr<Conversation> conversation_;
};

inline Selection bytes_at(std::int64_t address, std::int64_t size) { return tensor_at(address, {size}); }

/// Sizes on both sides of the eager limit, and places that take either. A conversation has room for 12.
constexpr std::int64_t small = 1000;
constexpr std::int64_t large = eager_limit + 5000;
constexpr std::int64_t slot_size = 80 * kib;
inline Selection slot(std::int64_t index, std::int64_t size = slot_size) {
  return bytes_at(64 + index * slot_size, size);
}

/// One wiring for each way in which a message travels.
std::vector<Wiring> host_message_wirings();
std::vector<Wiring> gpu_message_wirings();

}  // namespace peerlane::test
