#include "support/conversation.hpp"

namespace peerlane::test {

Conversation::Conversation(const Wiring& wiring, std::int64_t size, const Options& options)
    : far(wiring.place(), wiring.far, wiring.narrow(options), size, 1, wiring.far_gpu),
      near(Place::this_process, wiring.near, wiring.narrow(options), size, 2, wiring.near_gpu) {
  near.connect(far);
  far.accept();
}

testing::AssertionResult Conversation::delivers(Party& from, Party& to, const Selection& message,
                                                const Selection& buffer, const How& how) {
  const Posted sent = from.send(message, how);
  const Posted received = to.recv(buffer, how);
  if (auto result = succeeds(received); !result) return result << " (the receive)";
  if (auto result = succeeds(sent); !result) return result << " (the send)";
  const Bytes bytes = from.bytes(message);
  if (received.nbytes() != std::ssize(bytes)) {
    return testing::AssertionFailure() << received.nbytes() << " bytes came instead of " << bytes.size();
  }
  to.expect(buffer, bytes);
  return matches_models();
}

void Conversation::catch_up(Party& from, Party& to) {
  constexpr How aside{.tag = 1'000'000};
  from.send(bytes_at(0, 0), aside);
  to.recv(bytes_at(0, 0), aside).wait(patience);
}

testing::AssertionResult Conversation::matches_models() {
  if (auto same = near.matches_model(); !same) return same << ", in near memory";
  return far.matches_model() << ", in far memory";
}

void ConversationTest::SetUp() {
  WiredTest::SetUp();
  if (!IsSkipped() && !HasFailure()) conversation_ = std::make_unique<Conversation>(GetParam());
}

void ConversationTest::begin(std::int64_t size, const Options& options) {
  conversation_.reset();
  conversation_ = std::make_unique<Conversation>(GetParam(), size, options);
}

std::vector<Wiring> host_message_wirings() { return {{Path::two_contexts}, {Path::shm}, {Path::network}}; }

std::vector<Wiring> gpu_message_wirings() {
  return {{Path::two_contexts, Memory::gpu, Memory::gpu},
          {Path::cuda_ipc, Memory::gpu, Memory::gpu},
          {Path::network, Memory::gpu, Memory::gpu}};
}

}  // namespace peerlane::test
