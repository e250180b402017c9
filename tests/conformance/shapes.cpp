#include "conformance/shapes.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "support/arena.hpp"

namespace peerlane::test {
namespace {

using enum DType;
using Form = CopyShape::Form;

constexpr ArenaSize arena;
constexpr std::int64_t second = arena.slab(1);
constexpr std::int64_t third = arena.slab(2);

/// Six layers of [K and V, blocks, tokens, heads, 32], spread over the slabs in no order.
Selection cache(std::int64_t blocks, std::int64_t tokens, std::int64_t heads) {
  constexpr std::int64_t low = 256;
  constexpr std::int64_t high = arena.slab_bytes / 2;
  return list_at({{third + low}, {high}, {second + low}, {low}, {third + high}, {second + high}},
                 {2, blocks, tokens, heads, 32}, bfloat16);
}

CopyShape paged_head_slice() {
  return {"paged head slice", cache(10, 4, 2).take(2, {0, 1, 2}),
          cache(10, 4, 8).take(2, {7, 3, 9}).shared().slice(-2, 2, 4)};
}

CopyShape unequal_blocks() {
  return {"unequal block sizes",
          cache(12, 4, 2).take(2, {11, 0, 5, 4, 8, 2}).shared().reshape({6, 2, -1, 2, 32}),
          cache(8, 6, 2).take(2, {6, 1, 3, 0}).reshape({6, 2, 24, 2, 32}).shared()};
}

CopyShape long_index_lists() {
  constexpr std::int64_t rows = 30'000;
  constexpr std::int64_t taken = 24'000;
  return {"long index lists", tensor_at(64, {rows, 3}).take(0, scattered(taken, rows, 1)),
          tensor_at(second + 65, {rows, 3}).take(0, scattered(taken, rows, 2)).shared()};
}

/// One pair for each way in which two addresses can be aligned to each other.
CopyShape every_alignment() {
  std::vector<CopyShape::Pair> pairs;
  for (std::int64_t shift = 0; shift < 17; ++shift) {
    const std::int64_t slot = 256 + shift * 2048;
    const Shape size{1 + shift * 97};
    pairs.push_back({tensor_at(slot + shift, size), tensor_at(slot + shift * 7 % 16, size)});
  }
  return {"every alignment", Form::bundle, pairs};
}

CopyShape weights() {
  const Selection embedding = tensor_at(second + 512, {50, 24}, bfloat16);
  return {
      "weights",
      Form::bundle,
      {{embedding, tensor_at(128, {50, 24}, bfloat16)},
       {tensor_at(301, {7}, int8), tensor_at(third + 33, {7}, int8)},
       {tensor_at(1024, {}, float64), tensor_at(third + 64, {}, float64)},
       {tensor_at(2048, {0, 3}, float32), tensor_at(third + 128, {0, 3}, float32)},
       {tensor_at(third + 100, {33, 5}, float32), tensor_at(second + 4, {5, 33}, float32).permute({1, 0})},
       {tensor_at(4099, {4097}, float8_e4m3fn), tensor_at(8192, {4097}, float8_e4m3fn)},
       {embedding, tensor_at(16384, {50, 24}, bfloat16)}}};
}

CopyShape mixed_list() {
  return {"list",
          Form::list,
          {{tensor_at(64, {9, 100}, int16).take(0, {8, 0, 3}), tensor_at(third + 2, {3, 100}, int16)},
           {tensor_at(second + 7, {1}), tensor_at(99, {1})},
           {tensor_at(second + 64, {0}, int64), tensor_at(256, {0}, int64)},
           {tensor_at(third + 16, {5000}, complex64), tensor_at(second + 16, {5000}, complex64)}}};
}

std::vector<CopyShape> make_shapes() {
  return {
      paged_head_slice(),
      unequal_blocks(),
      long_index_lists(),
      every_alignment(),
      weights(),
      mixed_list(),
      {"contiguous", tensor_at(256, {16, 1024}, float32), tensor_at(second + 512, {16, 1024}, float32)},
      {"contiguous and odd", tensor_at(third + 67, {70'001}), tensor_at(129, {70'001})},
      {"odd rows", tensor_at(77, {61, 131}).slice(1, 3, 120),
       tensor_at(second + 70, {61, 149}).slice(1, 32, 149)},
      {"long rows", tensor_at(64, {5, 16'400}).take(0, {4, 0, 2}),
       tensor_at(80, {4, 20'000}).slice(0, 1, 4).shared().slice(1, 16, 16'416)},
      {"transpose", tensor_at(128, {37, 53}, float16),
       tensor_at(64, {53, 37}, float16).shared().permute({1, 0})},
      {"heads before tokens", tensor_at(128, {6, 4, 16, 8}, float32).permute({0, 2, 1, 3}).shared(),
       tensor_at(third + 64, {6, 16, 4, 8}, float32)},
      {"negative strides", tensor_at(20'000, {20, 30}, int32, {-128, 4}),
       tensor_at(second + 9000, {20, 30}, int32, {200, -4})},
      {"broadcast", tensor_at(64, {12, 50, 3}, int64), tensor_at(800, {12, 50, 3}, int64, {0, 8, 0})},
      {"repeated source rows", tensor_at(64, {5, 48}), tensor_at(64, {4, 48}).take(0, {2, 2, 0, 3, 2})},
      {"list of unequal strides", tensor_at(64, {3, 8, 6}, int32),
       list_at({{third + 64}, {128, {4, 32}}, {second + 4096, {-64, 8}}}, {8, 6}, int32)},
      {"pieces", tensor_at(64, {30'000}).pieces({20'001, 5, 900, 7000}, {4096, 1, 0, 6003}),
       tensor_at(second + 64, {5000}, float32).shared().pieces({16, 9999, 3}, {100, 9000, 1000})},
      {"another dtype", tensor_at(64, {10, 64}).slice(0, 0, 10, 2).view(float32),
       tensor_at(64, {5, 4}, complex128).shared().view(float32)},
      {"one byte", tensor_at(second + 1001, {1}), tensor_at(333, {1})},
      {"no axes", tensor_at(64, {}, complex128),
       tensor_at(64, {3, 3}, complex128).select(0, 1).select(0, -1)},
      {"empty", tensor_at(64, {4, 0, 5}, float32), tensor_at(64, {4, 6, 5}, float32).take(1, {}).shared()},
  };
}

}  // namespace

CopyShape::CopyShape(std::string name, const Selection& dst, const Selection& src)
    : CopyShape(std::move(name), Form::view, {{dst, src}}) {}

CopyShape::CopyShape(std::string name, Form form, const std::vector<Pair>& pairs)
    : name(std::move(name)), form(form) {
  for (const Pair& pair : pairs) {
    dst.push_back(pair.dst);
    src.push_back(pair.src);
    dst_references.push_back(reference_of(pair.dst));
    src_references.push_back(reference_of(pair.src));
    nbytes += dst_references.back().nbytes();
  }
}

void CopyShape::apply(Bytes& dst_model, const Bytes& src_model) const {
  for (std::size_t pair = 0; pair < dst.size(); ++pair) {
    dst_references[pair].scatter(src_references[pair].gather(src_model), dst_model);
  }
}

const std::vector<CopyShape>& copy_shapes() {
  static const std::vector<CopyShape> shapes = make_shapes();
  return shapes;
}

const CopyShape& copy_shape(const std::string& name) {
  const auto found = std::ranges::find(copy_shapes(), name, &CopyShape::name);
  if (found == copy_shapes().end()) throw std::out_of_range("no copy shape is named " + name);
  return *found;
}

}  // namespace peerlane::test
