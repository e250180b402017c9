#include "bench/pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <random>
#include <utility>

#include "bench/gpu.hpp"
#include "bench/pattern.hpp"
#include "bench/team.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

// A multiple of every block, so that none straddles two chunks.
constexpr std::uint64_t chunk_bytes = 2 * mib;
// More would only queue for memory or for the bus.
constexpr int most_threads = 16;

}  // namespace

void Expected::record(const BlockIds& destination, const BlockIds& source) {
  for (std::size_t i = 0; i < destination.size(); ++i) origins[destination[i]] = source[i];
}

Pool::Pool(Context& context, Workload workload, Role role, const Place& place)
    : workload_(std::move(workload)), device_(place.device), specs_(workload_.tensors(role)) {
  for (const TensorSpec& spec : specs_) tensors_.push_back(allocate(context, spec, place));
}

Opened Pool::register_with(Context& context) const {
  if (workload_.kind() == Workload::Kind::paged) return Opened(context.register_memory(tensors_));
  if (workload_.kind() == Workload::Kind::contiguous)
    return Opened(context.register_memory(tensors_.front()));
  std::vector<Bundle::Entry> entries;
  entries.reserve(tensors_.size());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    entries.emplace_back(specs_[i].name, context.register_memory(tensors_[i]));
  }
  return Opened(Bundle(std::move(entries)));
}

void Pool::fill(std::uint64_t seed) const {
  for_each_chunk(Access::write,
                 [&](const Chunk& chunk) { Pattern(seed, chunk.tensor).write(chunk.offset, chunk.bytes); });
}

void Pool::verify(const Expected& expected) const {
  for_each_chunk(Access::read, [&](const Chunk& chunk) {
    if (workload_.kind() == Workload::Kind::paged) return verify_blocks(chunk, expected);
    if (Pattern(expected.source_seed, chunk.tensor).matches(chunk.offset, chunk.bytes)) return;
    fail(chunk, fmt::format("bytes {} to {}", chunk.offset, chunk.offset + chunk.bytes.size()));
  });
}

void Pool::verify_blocks(const Chunk& chunk, const Expected& expected) const {
  const Paging paging = workload_.paging();
  const std::uint64_t token_bytes = paging.heads * Paging::head_bytes;
  const std::uint64_t source_token_bytes = paging.heads_of(Role::source) * Paging::head_bytes;
  const Pattern own(expected.own_seed, chunk.tensor);
  const Pattern source(expected.source_seed, chunk.tensor);

  for (std::uint64_t at = 0; at < chunk.bytes.size(); at += token_bytes) {
    const std::span<const std::byte> bytes = chunk.bytes.subspan(at, token_bytes);
    const auto token = static_cast<std::int64_t>((chunk.offset + at) / token_bytes);
    const std::int64_t block = token / Paging::block_tokens % Paging::pool_blocks;
    const std::int64_t origin = expected.origins.at(block);
    if (origin == Expected::untouched) {
      if (own.matches(chunk.offset + at, bytes)) continue;
      fail(chunk, fmt::format("block {}, which no transfer was to touch", block));
    }
    const std::int64_t source_token = token + (origin - block) * Paging::block_tokens;
    if (source.matches(source_token * source_token_bytes + paging.heads_left_out * Paging::head_bytes, bytes))
      continue;
    fail(chunk, fmt::format("block {}, which should equal block {} of the source", block, origin));
  }
}

void Pool::fail(const Chunk& chunk, const std::string& where) const {
  throw Error(fmt::format("{} left wrong bytes in {}, {}", workload_.name, specs_[chunk.tensor].name, where));
}

void Pool::for_each_chunk(Access access, const std::function<void(const Chunk&)>& visit) const {
  std::vector<Chunk> chunks;
  for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const std::span<std::byte> bytes = bytes_of(tensors_[tensor]);
    for (std::uint64_t offset = 0; offset < bytes.size(); offset += chunk_bytes) {
      chunks.push_back({tensor, offset, bytes.subspan(offset, std::min(chunk_bytes, bytes.size() - offset))});
    }
  }

  Team team(
      static_cast<int>(std::min<std::size_t>(std::min(os::usable_cores(), most_threads), chunks.size())));
  std::atomic<std::size_t> next = 0;
  if (!device_.is_cuda()) {
    return team.run([&](int) {
      for (std::size_t i = next++; i < chunks.size(); i = next++) visit(chunks[i]);
    });
  }

  const Gpu gpu(device_.index());
  const std::shared_ptr<void> pinned = gpu.allocate_pinned(team.size() * chunk_bytes);
  team.run([&](int member) {
    const Stream stream(gpu);
    std::byte* const staging = static_cast<std::byte*>(pinned.get()) + member * chunk_bytes;
    for (std::size_t i = next++; i < chunks.size(); i = next++) {
      const auto& [tensor, offset, bytes] = chunks[i];
      if (access == Access::read) stream.copy(staging, bytes.data(), bytes.size());
      visit({tensor, offset, {staging, bytes.size()}});
      if (access == Access::write) stream.copy(bytes.data(), staging, bytes.size());
    }
  });
}

Tensor random_buffer(Context& context, std::uint64_t bytes, const Place& place) {
  const Pool pool(context, {.name = "contiguous", .size = bytes}, Role::source, place);
  pool.fill(std::random_device{}());
  return pool.tensors().front();
}

}  // namespace peerlane::cli
