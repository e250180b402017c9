#pragma once

// What is copied: the shapes of each workload, and which of their bytes go where.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "peerlane/view.hpp"

namespace peerlane::cli {

enum class Role { source, destination };

using BlockIds = std::vector<std::int64_t>;

/// A paged KV cache: each layer is `[2, pool_blocks, block_tokens, heads, head_size]` of bfloat16.
struct Paging {
  static constexpr std::int64_t pool_blocks = 1024;
  static constexpr std::int64_t block_tokens = 16;
  static constexpr std::int64_t head_size = 128;
  static constexpr std::int64_t head_bytes = head_size * 2;

  std::int64_t layers = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  /// Heads that only the source has, ahead of those that are copied.
  std::int64_t heads_left_out = 0;

  std::int64_t blocks() const { return tokens / block_tokens; }
  std::int64_t heads_of(Role role) const { return heads + (role == Role::source ? heads_left_out : 0); }

  /// The bytes that are contiguous on both sides.
  std::int64_t run_bytes() const { return heads * head_bytes * (heads_left_out == 0 ? block_tokens : 1); }

  /// The subscripts of one request, on a view of all the layers.
  View select(const View& cache, Role role, const BlockIds& ids) const;
};

struct TensorSpec {
  std::string name;
  Shape shape;
  DType dtype = DType::bfloat16;

  std::uint64_t nbytes() const;
};

struct Workload {
  enum class Kind { paged, weights, contiguous };

  std::string name;
  /// Of `contiguous`, in bytes.
  std::uint64_t size = 0;
  /// Divides the layers of a cache, the rows of each weight, or the size, for a machine with little memory.
  std::int64_t shrink = 1;

  Kind kind() const;
  Paging paging() const;

  /// The allocations of one side.
  std::vector<TensorSpec> tensors(Role role) const;
  std::uint64_t pool_bytes(Role role) const;

  /// True if the same two pools serve a get and a put.
  bool reversible() const { return pool_bytes(Role::source) == pool_bytes(Role::destination); }

  /// Of one transfer.
  std::uint64_t nbytes() const;
  std::uint64_t runs() const;
};

/// Times `open` and a first transfer, on the pools of `kv-short`.
constexpr const char* setup_workload = "setup";

std::vector<std::string> workload_names();

}  // namespace peerlane::cli
