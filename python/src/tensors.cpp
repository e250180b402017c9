#include "tensors.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "arguments.hpp"
#include "bindings.hpp"

namespace peerlane::python {
namespace {

// DLPack's type codes.
enum Code : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  floating = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6,
  e4m3fn = 10,
  e4m3fnuz = 11,
  e5m2 = 12,
  e5m2fnuz = 13,
  e8m0fnu = 14,
  e2m1fn = 17,
};

struct DTypePair {
  DType ours;
  nb::dlpack::dtype theirs;
};

constexpr auto dtype_pairs = std::to_array<DTypePair>({
    {DType::boolean, {boolean, 8, 1}},          {DType::uint8, {unsigned_integer, 8, 1}},
    {DType::uint16, {unsigned_integer, 16, 1}}, {DType::uint32, {unsigned_integer, 32, 1}},
    {DType::uint64, {unsigned_integer, 64, 1}}, {DType::int8, {signed_integer, 8, 1}},
    {DType::int16, {signed_integer, 16, 1}},    {DType::int32, {signed_integer, 32, 1}},
    {DType::int64, {signed_integer, 64, 1}},    {DType::float16, {floating, 16, 1}},
    {DType::bfloat16, {bfloat, 16, 1}},         {DType::float32, {floating, 32, 1}},
    {DType::float64, {floating, 64, 1}},        {DType::complex32, {complex, 32, 1}},
    {DType::complex64, {complex, 64, 1}},       {DType::complex128, {complex, 128, 1}},
    {DType::float8_e4m3fn, {e4m3fn, 8, 1}},     {DType::float8_e4m3fnuz, {e4m3fnuz, 8, 1}},
    {DType::float8_e5m2, {e5m2, 8, 1}},         {DType::float8_e5m2fnuz, {e5m2fnuz, 8, 1}},
    {DType::float8_e8m0fnu, {e8m0fnu, 8, 1}},   {DType::float4_e2m1fn_x2, {e2m1fn, 4, 2}},
});

DType from_dlpack(nb::dlpack::dtype dtype) {
  const auto* pair = std::ranges::find(dtype_pairs, dtype, &DTypePair::theirs);
  if (pair == dtype_pairs.end())
    throw nb::value_error("the dtype is not supported: view the tensor as integers");
  return pair->ours;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  const auto* pair = std::ranges::find(dtype_pairs, dtype, &DTypePair::ours);
  if (pair == dtype_pairs.end()) throw nb::buffer_error("DLPack has no such dtype");
  return pair->theirs;
}

Device from_dlpack(int device_type, int index) {
  switch (device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(index);
    default:
      throw nb::value_error("the tensor's device is not supported: move it to the CPU or a CUDA GPU");
  }
}

constexpr char torch[] = "torch";
constexpr char cupy[] = "cupy";

template <const char* framework>
void* current_stream_of(int gpu) {
  const RegainedGil gil;
  static nb::handle getter;  // Guarded by the GIL, and never released.
  if (!getter.is_valid()) getter = frameworks("current_stream_getter")(framework).release();
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(getter(gpu)));
}

CurrentStream to_current_stream(nb::handle framework) {
  if (framework.is_none()) return nullptr;
  return nb::cast<std::string_view>(framework) == torch ? current_stream_of<torch> : current_stream_of<cupy>;
}

template <class Memory>
std::shared_ptr<void> keep_alive(nb::handle tensor, const Memory& memory) {
  return release_through_queue(std::make_shared<std::pair<nb::object, Memory>>(nb::borrow(tensor), memory));
}

/// From a `peerlane._frameworks.Memory`.
Tensor from_description(nb::handle value, const nb::object& memory) {
  const nb::object device = memory.attr("device");
  return {
      .data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(memory.attr("address"))),
      .shape = nb::cast<Shape>(memory.attr("shape")),
      .dtype = to_dtype(memory.attr("dtype")),
      .strides = nb::cast<std::vector<std::int64_t>>(memory.attr("strides")),
      .device = device.is_none() ? std::nullopt : std::optional(to_device(device)),
      .read_only = nb::cast<bool>(memory.attr("read_only")),
      .owner = keep_alive(value, memory),
      .current_stream = to_current_stream(memory.attr("framework")),
  };
}

/// From a DLPack capsule or a memoryview.
Tensor from_protocol(nb::handle value, nb::handle exported) {
  nb::ndarray<> writable;
  nb::ndarray<nb::ro> array;
  if (nb::try_cast(exported, writable, /*convert=*/false)) {
    array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(exported, array, /*convert=*/false)) {
    const auto message = "this " + class_name(value) + " holds no plain numbers, or is a used DLPack capsule";
    throw nb::value_error(message.c_str());
  }

  Tensor tensor{
      .data = const_cast<void*>(array.data()),
      .dtype = from_dlpack(array.dtype()),
      .device = from_dlpack(array.device_type(), array.device_id()),
      .read_only = !writable.is_valid(),
      .owner = keep_alive(value, array),
  };
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.shape.push_back(static_cast<std::int64_t>(array.shape(axis)));
    tensor.strides.push_back(array.stride(axis) * static_cast<std::int64_t>(size_of(tensor.dtype)));
  }
  return tensor;
}

template <class Array>
nb::object export_as(const Tensor& tensor) {
  const auto element = static_cast<std::int64_t>(size_of(tensor.dtype));
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  std::vector<std::int64_t> strides;
  for (const std::int64_t stride : tensor.strides) {
    if (stride % element != 0) throw nb::buffer_error("DLPack needs strides that are whole elements");
    strides.push_back(stride / element);
  }
  const Device device = tensor.device.value_or(Device::cpu());
  const int device_type = device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
  const nb::capsule owner(new std::shared_ptr<void>(tensor.owner),
                          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  return nb::cast(Array(tensor.data, shape.size(), shape.data(), owner,
                        strides.empty() ? nullptr : strides.data(), to_dlpack(tensor.dtype), device_type,
                        device.index()));
}

}  // namespace

Tensor to_tensor(nb::handle value, const std::optional<CudaStream>& stream) {
  if (nb::isinstance<BoundRegion>(value)) return nb::cast<const BoundRegion&>(value).tensor();
  if (nb::isinstance<View>(value) || nb::isinstance<Bundle>(value)) {
    throw nb::type_error("expected a plain tensor: views and bundles go to ctx.copy as they are");
  }
  const nb::object described =
      frameworks("describe")(value, reinterpret_cast<std::uintptr_t>(stream ? stream->handle : nullptr));
  return nb::isinstance<nb::tuple>(described) ? from_description(value, described)
                                              : from_protocol(value, described);
}

nb::object to_dlpack_producer(const Tensor& tensor) {
  return tensor.read_only ? export_as<nb::ndarray<nb::array_api, nb::ro>>(tensor)
                          : export_as<nb::ndarray<nb::array_api>>(tensor);
}

}  // namespace peerlane::python
