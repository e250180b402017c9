#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "bench/memory.hpp"
#include "bench/workload.hpp"

namespace peerlane::cli {

/// What a destination should hold: the pattern it was filled with, but for what was copied over it since.
struct Expected {
  static constexpr std::int64_t untouched = -1;

  std::uint64_t own_seed = 0;
  std::uint64_t source_seed = 0;
  /// For each block of a paged destination, the source block that it received last.
  BlockIds origins = BlockIds(Paging::pool_blocks, untouched);

  void record(const BlockIds& destination, const BlockIds& source);
};

/// The memory of one side of a workload. Filling and checking use every core, and no part of peerlane.
class Pool {
 public:
  Pool(Context& context, Workload workload, Role role, const Place& place);

  const std::vector<Tensor>& tensors() const { return tensors_; }

  /// A bundle for `weights`, and otherwise one view.
  Opened register_with(Context& context) const;

  void fill(std::uint64_t seed) const;

  /// Reads every byte, and throws `Error`, saying where, if one is not as expected.
  void verify(const Expected& expected) const;

 private:
  struct Chunk {
    std::size_t tensor;
    std::uint64_t offset;
    std::span<std::byte> bytes;
  };
  enum class Access { read, write };

  /// Visits all the memory in parallel. A GPU's chunks pass through host memory.
  void for_each_chunk(Access access, const std::function<void(const Chunk&)>& visit) const;
  void verify_blocks(const Chunk& chunk, const Expected& expected) const;
  [[noreturn]] void fail(const Chunk& chunk, const std::string& where) const;

  Workload workload_;
  Device device_;
  std::vector<TensorSpec> specs_;
  std::vector<Tensor> tensors_;
};

/// One buffer of random bytes.
Tensor random_buffer(Context& context, std::uint64_t bytes, const Place& place);

}  // namespace peerlane::cli
