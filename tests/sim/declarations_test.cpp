// peerlane declares the driver's API itself, in src/cuda/driver.hpp. This holds it against the real cuda.h.

#include <gtest/gtest.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "api.hpp"
#include "cuda/driver.hpp"
#include "hooks.hpp"

namespace peerlane::cuda {
namespace {

static_assert(success == CUDA_SUCCESS);
static_assert(not_ready == CUDA_ERROR_NOT_READY);
static_assert(peer_access_already_enabled == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
static_assert(peer_access_not_enabled == CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);

constexpr bool same(PointerAttribute ours, CUpointer_attribute real) {
  return static_cast<int>(ours) == real;
}
static_assert(same(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
static_assert(same(PointerAttribute::device_pointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER));
static_assert(same(PointerAttribute::buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID));
static_assert(same(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED));
static_assert(same(PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL));
static_assert(same(PointerAttribute::is_legacy_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE));
static_assert(same(PointerAttribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR));
static_assert(same(PointerAttribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE));
static_assert(same(PointerAttribute::mempool_handle, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE));
static_assert(same(PointerAttribute::mapping_size, CU_POINTER_ATTRIBUTE_MAPPING_SIZE));
static_assert(same(PointerAttribute::mapping_start, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR));
static_assert(same(PointerAttribute::memory_block_id, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID));

static_assert(Location{}.type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(AllocationProperties{}.type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(AllocationProperties{}.handle_types == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(AccessDescription{}.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(LaunchAttribute{}.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

#define PEERLANE_SAME_MEMBER(Ours, ours, Real, real) \
  static_assert(offsetof(Ours, ours) == offsetof(Real, real) && sizeof(Ours::ours) == sizeof(Real::real))
PEERLANE_SAME_MEMBER(Location, type, CUmemLocation, type);
PEERLANE_SAME_MEMBER(Location, id, CUmemLocation, id);
PEERLANE_SAME_MEMBER(AllocationProperties, type, CUmemAllocationProp, type);
PEERLANE_SAME_MEMBER(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
PEERLANE_SAME_MEMBER(AllocationProperties, location, CUmemAllocationProp, location);
PEERLANE_SAME_MEMBER(AllocationProperties, win32_metadata, CUmemAllocationProp, win32HandleMetaData);
PEERLANE_SAME_MEMBER(AllocationProperties, is_rdma_capable, CUmemAllocationProp,
                     allocFlags.gpuDirectRDMACapable);
PEERLANE_SAME_MEMBER(AccessDescription, location, CUmemAccessDesc, location);
PEERLANE_SAME_MEMBER(AccessDescription, flags, CUmemAccessDesc, flags);
PEERLANE_SAME_MEMBER(LaunchAttribute, value, CUlaunchAttribute, value);
PEERLANE_SAME_MEMBER(LaunchConfiguration, shared_bytes, CUlaunchConfig, sharedMemBytes);
PEERLANE_SAME_MEMBER(LaunchConfiguration, attribute_count, CUlaunchConfig, numAttrs);
static_assert(offsetof(LaunchConfiguration, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfiguration, stream) == offsetof(CUlaunchConfig, hStream));

/// True if the two are passed alike and, where they point to something that can be seen, so is that.
template <class Ours, class Real>
constexpr bool interchangeable() {
  using OurTarget = std::remove_pointer_t<Ours>;
  using RealTarget = std::remove_pointer_t<Real>;
  if constexpr (!requires { sizeof(Ours) + sizeof(Real); }) {
    return !requires { sizeof(Ours); }
    &&!requires { sizeof(Real); };
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Real>) {
    return interchangeable<OurTarget, RealTarget>();
  } else {
    // NOLINTNEXTLINE(misc-redundant-expression): the types are often the same
    return sizeof(Ours) == sizeof(Real) && alignof(Ours) == alignof(Real) &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Real> &&
           std::is_class_v<Ours> == std::is_class_v<Real>;
  }
}

template <class Ours, class Real>
constexpr bool same_signature = false;

template <class... Ours, class... Real>
requires(sizeof...(Ours) ==
         sizeof...(Real)) constexpr bool same_signature<Result (*)(Ours...), CUresult(Real...)> =
    (interchangeable<Ours, Real>() && ...);

static_assert(interchangeable<Result, CUresult>());
static_assert(!same_signature<Result (*)(int*, std::size_t), decltype(::cuMemAlloc_v2)>);
static_assert(!same_signature<Result (*)(Address*, int), decltype(::cuMemAlloc_v2)>);
static_assert(!same_signature<Result (*)(Address*), decltype(::cuMemAlloc_v2)>);

// Where cuda.h turns a name into another by macro, that name is the symbol of an older ABI.
#define PEERLANE_SPELLING(name) #name
#define PEERLANE_CHECK(name, ...)                                                          \
  static_assert(std::string_view(#name) == PEERLANE_SPELLING(name), #name " is outdated"); \
  static_assert(same_signature<Result (*)(__VA_ARGS__), decltype(::name)>, #name " differs from cuda.h");
PEERLANE_CUDA_FUNCTIONS(PEERLANE_CHECK)

TEST(SimulatedDriver, ExportsEveryFunctionThatPeerlaneLoads) {
  ASSERT_TRUE(sim::present());
#define PEERLANE_EXPECT_EXPORTED(name, ...) EXPECT_NE(sim::find_hook(#name), nullptr) << #name;
  PEERLANE_CUDA_FUNCTIONS(PEERLANE_EXPECT_EXPORTED)
}

}  // namespace
}  // namespace peerlane::cuda
