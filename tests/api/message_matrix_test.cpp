// One message from the far side, on every lane, between every two kinds of memory, against the reference.

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

struct Manner {
  bool send_first = false;
  How send{};
  How recv{};
};

std::ostream& operator<<(std::ostream& out, const Manner& manner) {
  const auto describe = [&](const char* what, const How& how) {
    out << ", " << what << (how.as_tensor ? " a tensor" : " a view") << (how.on_stream ? " on a stream" : "")
        << (how.max_sms == 0 ? " without SMs" : "");
  };
  out << (manner.send_first ? "send first" : "receive first");
  describe("send", manner.send);
  describe("receive", manner.recv);
  return out;
}

class MessageMatrix : public WiredTest {
 protected:
  /// Either side first; and, if there is a GPU in the case, with both on streams.
  static std::vector<Manner> main_manners() {
    std::vector<Manner> manners{{.send_first = true}, {.send_first = false}};
    if (!GetParam().needs_gpu()) return manners;
    for (const bool send_first : {true, false})
      manners.push_back({send_first, {.on_stream = true}, {.on_stream = true}});
    return manners;
  }

  /// The same as plain tensors, with a stream on one side only, and off the SMs.
  static std::vector<Manner> other_manners() {
    constexpr How tensor{.as_tensor = true};
    constexpr How on_stream{.on_stream = true, .as_tensor = true};
    constexpr How without_sms{.on_stream = true, .max_sms = 0};
    if (!GetParam().needs_gpu()) return {{true, tensor, tensor}, {false, tensor, tensor}};
    return {{false, on_stream, tensor}, {true, tensor, on_stream}, {true, without_sms, without_sms}};
  }

  static void check(Conversation& both, const Selection& message, const Selection& buffer,
                    const Manner& manner) {
    SCOPED_TRACE(testing::Message() << message << " into " << buffer << ": " << manner);
    const Bytes bytes = both.far.bytes(message);
    const auto post = [&](Party& party, const How& how) {
      if (how.on_stream) party.queue_slow_restore();
      const Posted posted = &party == &both.far ? party.send(message, how) : party.recv(buffer, how);
      if (how.on_stream) party.queue_set_aside();
      return posted;
    };

    if (manner.send.on_stream) both.far.set_aside();
    if (manner.recv.on_stream) both.near.set_aside();
    std::optional<Posted> sent;
    if (manner.send_first) sent = post(both.far, manner.send);
    if (sent && !manner.send.on_stream) Conversation::catch_up(both.far, both.near);
    const Posted received = post(both.near, manner.recv);
    if (!sent) sent = post(both.far, manner.send);

    ASSERT_TRUE(succeeds(received));
    ASSERT_TRUE(succeeds(*sent));
    ASSERT_TRUE(!manner.send.on_stream || both.far.restore());
    ASSERT_TRUE(!manner.recv.on_stream || both.near.restore());
    both.near.expect(buffer, bytes);
    ASSERT_TRUE(both.matches_models());
    EXPECT_EQ(received.nbytes(), std::ssize(bytes));
    EXPECT_EQ(sent->nbytes(), std::ssize(bytes));
    if (std::ssize(bytes) > eager_limit && !manner.send.on_stream) {
      EXPECT_EQ(to_string(received.lane()), to_string(GetParam().lane()));
    }
  }

  /// From a new place each time, so that the last message cannot pass for this one.
  void check_size(Conversation& both, std::int64_t size, const std::vector<Manner>& manners) {
    for (const Manner& manner : manners) {
      if (!HasFatalFailure()) check(both, bytes_at(64 + 7 * ++count_, size), bytes_at(256, size), manner);
    }
  }

 private:
  std::int64_t count_ = 0;
};

TEST_P(MessageMatrix, SizesAroundTheEagerLimit) {
  Conversation both(GetParam(), 2 * eager_limit);
  for (const std::int64_t size : {std::int64_t{0}, std::int64_t{1}, eager_limit, eager_limit + 1}) {
    check_size(both, size, main_manners());
  }
  for (const std::int64_t size : {eager_limit - 1, eager_limit + 16}) check_size(both, size, other_manners());
}

std::vector<Wiring> all_wirings(bool with_gpu) {
  using enum Memory;
  std::vector<Wiring> wirings;
  const auto add = [&](Path path, Memory near, Memory far) {
    const Wiring wiring{path, near, far};
    if (wiring.needs_gpu() == with_gpu && (path != Path::cuda_ipc || is_on_gpu(far)))
      wirings.push_back(wiring);
  };
  for (const Path path : {Path::two_contexts, Path::cuda_ipc, Path::shm, Path::network}) {
    for (const Memory near : {pageable, pinned, gpu}) {
      for (const Memory far : {pageable, pinned, gpu}) add(path, near, far);
    }
  }
  add(Path::shm, allocated, allocated);
  add(Path::cuda_ipc, gpu_allocated, gpu_allocated);
  add(Path::cuda_ipc, gpu_pool, gpu_pool);
  add(Path::cuda_ipc, gpu_chunks, gpu_chunks);
  return wirings;
}

INSTANTIATE_WIRED(Host, MessageMatrix, all_wirings(false));
INSTANTIATE_WIRED(Gpu, MessageMatrix, all_wirings(true));

using MessageShapes = MessageMatrix;

TEST_P(MessageShapes, SeveralStagingSlices) {
  constexpr std::int64_t size = 4 * mib + 4099;
  Conversation both(GetParam(), size + 4 * kib);
  std::vector<Manner> manners = main_manners();
  if (manners.size() > 2) manners.erase(manners.begin());
  check_size(both, size, manners);
}

TEST_P(MessageShapes, ViewsThatDifferInShapeAndType) {
  Conversation both(GetParam(), 256 * kib);
  for (const std::int64_t rows : {5, 130}) {
    for (const Manner& manner : main_manners()) {
      const auto seed = static_cast<std::uint64_t>(rows + 2 * manner.send_first + manner.send.on_stream);
      const Selection indexed = tensor_at(64, {160, 128}, DType::int32).take(0, scattered(rows, 160, seed));
      const Selection strided = tensor_at(258, {rows, 2, 135}, DType::int16, {1400, 600, 2}).slice(2, 7, 135);
      ASSERT_NO_FATAL_FAILURE(manner.send_first ? check(both, indexed, strided, manner)
                                                : check(both, strided, indexed, manner));
    }
  }
}

TEST_P(MessageShapes, PlainTensorsWithStrides) {
  Conversation both(GetParam(), 256 * kib);
  for (const std::int64_t rows : {3, 130}) {
    const Selection backwards = tensor_at(200 * kib, {rows, 128}, DType::int32, {-1024, 4});
    const Selection transposed = tensor_at(64, {128, rows}, DType::float32, {4, 516});
    ASSERT_NO_FATAL_FAILURE(check(both, backwards, transposed, other_manners().front()));
  }
}

TEST_P(MessageShapes, ALargerReceiveKeepsTheRestOfItsBytes) {
  Conversation both(GetParam(), 256 * kib);
  const Selection rows = tensor_at(64, {90, 200}, DType::int32, {2048, 4}).take(0, scattered(85, 90, 1));
  std::int64_t address = 0;
  // These end in the middle of an element.
  for (const std::int64_t size : {std::int64_t{1001}, eager_limit + 1001}) {
    for (const Manner& manner : main_manners()) {
      const Selection buffer = manner.send_first ? rows : bytes_at(300, 200 * kib);
      ASSERT_NO_FATAL_FAILURE(check(both, bytes_at(address += 16, size), buffer, manner));
    }
  }
}

INSTANTIATE_WIRED(Host, MessageShapes, host_message_wirings());
INSTANTIATE_WIRED(Gpu, MessageShapes,
                  std::vector<Wiring>{{Path::two_contexts, Memory::gpu, Memory::gpu},

                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::pinned, Memory::gpu_pool},
                                      {Path::shm, Memory::gpu, Memory::pinned},

                                      {Path::network, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
