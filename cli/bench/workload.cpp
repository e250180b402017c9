#include "bench/workload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace peerlane::cli {
namespace {

constexpr Paging kv_short{.layers = 32, .tokens = 128, .heads = 8};
constexpr auto caches = std::to_array<std::pair<std::string_view, Paging>>({
    {"kv-8b", {.layers = 32, .tokens = 8192, .heads = 8}},
    {"kv-70b-tp8", {.layers = 80, .tokens = 8192, .heads = 1}},
    {"kv-reshard", {.layers = 80, .tokens = 8192, .heads = 1, .heads_left_out = 1}},
    {"kv-short", kv_short},
    {setup_workload, kv_short},
});

std::int64_t shrunk(std::int64_t extent, std::int64_t shrink) {
  return std::max<std::int64_t>(extent / shrink, 1);
}

std::vector<TensorSpec> llama_1b_weights(std::int64_t shrink) {
  constexpr std::int64_t layers = 16;
  constexpr std::int64_t vocabulary = 128256;
  constexpr std::int64_t hidden = 2048;
  constexpr std::int64_t key_value = 512;
  constexpr std::int64_t intermediate = 8192;

  std::vector<TensorSpec> tensors;
  const auto add = [&](const std::string& name, Shape shape) {
    shape[0] = shrunk(shape[0], shrink);
    tensors.push_back({fmt::format("model.{}.weight", name), std::move(shape)});
  };
  add("embed_tokens", {vocabulary, hidden});
  for (std::int64_t index = 0; index < layers; ++index) {
    const std::string layer = fmt::format("layers.{}.", index);
    add(layer + "self_attn.q_proj", {hidden, hidden});
    add(layer + "self_attn.k_proj", {key_value, hidden});
    add(layer + "self_attn.v_proj", {key_value, hidden});
    add(layer + "self_attn.o_proj", {hidden, hidden});
    add(layer + "mlp.gate_proj", {intermediate, hidden});
    add(layer + "mlp.up_proj", {intermediate, hidden});
    add(layer + "mlp.down_proj", {hidden, intermediate});
    add(layer + "input_layernorm", {hidden});
    add(layer + "post_attention_layernorm", {hidden});
  }
  add("norm", {hidden});
  return tensors;
}

std::vector<TensorSpec> cache_layers(const Paging& paging, Role role) {
  const Shape shape{2, Paging::pool_blocks, Paging::block_tokens, paging.heads_of(role), Paging::head_size};
  std::vector<TensorSpec> tensors;
  tensors.reserve(paging.layers);
  for (std::int64_t layer = 0; layer < paging.layers; ++layer) {
    tensors.push_back({fmt::format("layer {}", layer), shape});
  }
  return tensors;
}

}  // namespace

View Paging::select(const View& cache, Role role, const BlockIds& ids) const {
  constexpr int block_axis = 2;
  constexpr int head_axis = 4;
  View request = cache.take(block_axis, ids);
  if (heads_of(role) == heads) return request;
  return request.slice(head_axis, heads_left_out, heads_left_out + heads);
}

std::uint64_t TensorSpec::nbytes() const {
  std::uint64_t bytes = size_of(dtype);
  for (const std::int64_t extent : shape) bytes *= extent;
  return bytes;
}

Workload::Kind Workload::kind() const {
  if (name == "weights") return Kind::weights;
  return name == "contiguous" ? Kind::contiguous : Kind::paged;
}

Paging Workload::paging() const {
  for (auto [known, paging] : caches) {
    if (known != name) continue;
    paging.layers = shrunk(paging.layers, shrink);
    return paging;
  }
  throw std::invalid_argument(fmt::format("no paged workload is called '{}'", name));
}

std::vector<TensorSpec> Workload::tensors(Role role) const {
  if (kind() == Kind::paged) return cache_layers(paging(), role);
  if (kind() == Kind::weights) return llama_1b_weights(shrink);
  return {{"the buffer", {shrunk(static_cast<std::int64_t>(size), shrink)}, DType::uint8}};
}

std::uint64_t Workload::pool_bytes(Role role) const {
  std::uint64_t bytes = 0;
  for (const TensorSpec& tensor : tensors(role)) bytes += tensor.nbytes();
  return bytes;
}

std::uint64_t Workload::nbytes() const {
  const std::uint64_t pool = pool_bytes(Role::destination);
  return kind() == Kind::paged ? pool / Paging::pool_blocks * paging().blocks() : pool;
}

std::uint64_t Workload::runs() const {
  return kind() == Kind::paged ? nbytes() / paging().run_bytes() : tensors(Role::destination).size();
}

std::vector<std::string> workload_names() {
  std::vector<std::string> names{"weights", "contiguous"};
  for (const auto& [name, paging] : caches) names.emplace_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace peerlane::cli
