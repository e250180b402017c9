#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "peerlane/export.hpp"

namespace peerlane {

/// Element types. They are compared and never converted. The numbers travel on the wire: only append.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn_x2,
};

/// Bytes in one element.
PEERLANE_API std::size_t size_of(DType dtype);

/// The name that NumPy and PyTorch use, such as "bfloat16" or "bool".
PEERLANE_API std::string_view to_string(DType dtype);

/// Throws `std::invalid_argument`, listing the known names, for any other.
PEERLANE_API DType parse_dtype(std::string_view name);

}  // namespace peerlane
