#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "nccl/abi.hpp"
#include "support/bytes.hpp"

namespace peerlane::test {

namespace abi = nccl::abi;

using Sizes = std::vector<std::int64_t>;

/// One end of a connection, with a registered buffer of equal steps. Message number n has the bytes of seed
/// n, and goes through step n modulo their count. A call that fails throws "result N: " and the warning.
class End {
 public:
  static constexpr std::int64_t step_bytes = mib;
  static constexpr int steps = 8;

  End(const abi::ConnectionCalls& calls, void* connection, bool sends, int memory_type);

  /// Tries once to start the next message, or a receive with that much room.
  bool try_to_post(std::int64_t bytes);
  void post(std::int64_t bytes);
  /// Tests the oldest request once, and gives its size if it is done. It checks a receive's bytes.
  std::optional<std::int64_t> try_to_finish();
  std::int64_t finish();
  /// Makes the latest send the next to be tested.
  void put_latest_first();

  /// Moves messages of these sizes, with every step in flight. Each receive offers a whole step.
  void stream(const Sizes& sizes);

  /// Starts `bytes` at `offset`, which need not lie in the buffer.
  void post_at(std::int64_t offset, std::int64_t bytes);
  /// Registers the buffer, as the constructor does.
  void register_as(int memory_type);
  Bytes contents() const;
  void close();

 private:
  void* start(std::int64_t offset, std::int64_t bytes);
  void check_received(std::int64_t bytes);
  std::uint8_t* at(std::int64_t offset) const { return static_cast<std::uint8_t*>(buffer_.get()) + offset; }
  Bytes read(std::int64_t offset, std::int64_t bytes) const;

  const abi::ConnectionCalls& calls_;
  void* connection_;
  const bool sends_;
  const bool is_on_gpu_;
  std::shared_ptr<void> buffer_;
  void* registration_ = nullptr;
  std::int64_t posted_ = 0;
  std::int64_t filled_ = 0;
  std::deque<void*> requests_;
};

}  // namespace peerlane::test
