#include "peerlane/dtype.hpp"

#include <fmt/core.h>

#include <array>
#include <stdexcept>
#include <string>

#include "layout/selection.hpp"

namespace peerlane {
namespace {

struct Description {
  std::string_view name;
  std::size_t size;
};

/// In the order of `DType`.
constexpr auto descriptions = std::to_array<Description>({
    {"bool", 1},           {"uint8", 1},
    {"uint16", 2},         {"uint32", 4},
    {"uint64", 8},         {"int8", 1},
    {"int16", 2},          {"int32", 4},
    {"int64", 8},          {"float16", 2},
    {"bfloat16", 2},       {"float32", 4},
    {"float64", 8},        {"complex32", 4},
    {"complex64", 8},      {"complex128", 16},
    {"float8_e4m3fn", 1},  {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1}, {"float4_e2m1fn_x2", 1},
});

const Description& describe(DType dtype) {
  return descriptions[static_cast<std::size_t>(layout::dtype_numbered(static_cast<std::int64_t>(dtype)))];
}

}  // namespace

DType layout::dtype_numbered(std::int64_t number) {
  if (number < 0 || number >= std::ssize(descriptions))
    throw std::invalid_argument(
        fmt::format("there is no dtype number {} in this version of peerlane", number));
  return static_cast<DType>(number);
}

std::size_t size_of(DType dtype) { return describe(dtype).size; }

std::string_view to_string(DType dtype) { return describe(dtype).name; }

DType parse_dtype(std::string_view name) {
  for (std::size_t number = 0; number < descriptions.size(); ++number) {
    if (descriptions[number].name == name) return static_cast<DType>(number);
  }
  std::string known;
  for (const Description& description : descriptions)
    known.append(known.empty() ? "" : ", ").append(description.name);
  throw std::invalid_argument(fmt::format("unknown dtype '{}'; use one of {}", name, known));
}

}  // namespace peerlane
