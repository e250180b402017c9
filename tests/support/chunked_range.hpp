#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/selected_gpu.hpp"

namespace peerlane::test::gpu {

/// Contiguous GPU addresses with a cuMem allocation behind each chunk, as PyTorch's `expandable_segments`
/// has.
class ChunkedRange {
 public:
  /// The driver's numbers.
  enum class Sharing { none = 0, descriptor = 1, fabric = 8 };

  static constexpr std::int64_t chunk_bytes = 2 << 20;

  ChunkedRange(std::int64_t chunks, Sharing sharing);
  ChunkedRange(const ChunkedRange&) = delete;
  ChunkedRange& operator=(const ChunkedRange&) = delete;
  ~ChunkedRange();

  std::uint8_t* data() const { return data_; }
  std::int64_t size() const { return std::ssize(handles_) * chunk_bytes; }

  void unmap(std::int64_t chunk);
  /// Puts new memory at a chunk's address.
  void replace(std::int64_t chunk);

 private:
  void map(std::int64_t chunk);

  std::vector<std::optional<std::uint64_t>> handles_;
  Sharing sharing_;
  int gpu_ = Select::current();
  std::uint8_t* data_ = nullptr;
};

/// Why a trial allocation with a fabric handle fails, if it does. The simulated driver is told to allow them.
std::optional<std::string> fabric_missing();

}  // namespace peerlane::test::gpu
