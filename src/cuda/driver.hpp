#pragma once

// The part of the CUDA driver API that peerlane uses. It is declared here, and loaded at run time, so that
// one source builds without the toolkit and one binary runs without the driver.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace peerlane::cuda {

using Result = int;
using Address = std::uint64_t;
using AllocationHandle = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using GraphNodeHandle = struct OpaqueGraphNode*;
using UserObjectHandle = struct OpaqueUserObject*;
using PoolHandle = struct OpaquePool*;
using HostFunction = void (*)(void*);
using Uuid = std::array<std::uint8_t, 16>;
using IpcHandle = std::array<std::uint8_t, 64>;

constexpr Result success = 0;
constexpr Result out_of_memory = 2;
constexpr Result not_ready = 600;
constexpr Result peer_access_already_enabled = 704;
constexpr Result peer_access_not_enabled = 705;

enum class PointerAttribute : int {
  memory_type = 2,
  device_pointer = 3,
  buffer_id = 7,
  is_managed = 8,
  device_ordinal = 9,
  is_legacy_ipc_capable = 10,
  range_start = 11,
  range_size = 12,
  mempool_handle = 17,
  mapping_size = 18,
  mapping_start = 19,
  memory_block_id = 20,
};

struct Location {
  int type = 1;  // A device.
  int id = 0;
};

struct AllocationProperties {
  int type = 1;          // Pinned.
  int handle_types = 1;  // POSIX descriptor.
  Location location;
  void* win32_metadata = nullptr;
  std::uint8_t compression = 0;
  bool is_rdma_capable = false;
  std::array<std::uint8_t, 6> other_flags{};
};

struct AccessDescription {
  Location location;
  int flags = 3;  // Read and write.
};

struct LaunchAttribute {
  int id = 6;  // The kernel may begin before its stream's last one has ended, and waits for that by itself.
  alignas(8) std::array<int, 16> value{1};
};

struct LaunchConfiguration {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes = 0;
  StreamHandle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// Each entry is the exported symbol, whose suffix pins the ABI, and its parameters.
#define PEERLANE_CUDA_FUNCTIONS(X)                                                                        \
  X(cuInit, unsigned)                                                                                     \
  X(cuGetErrorName, Result, const char**)                                                                 \
  X(cuDeviceGetCount, int*)                                                                               \
  X(cuDeviceGet, int*, int)                                                                               \
  X(cuDeviceGetName, char*, int, int)                                                                     \
  X(cuDeviceGetUuid_v2, Uuid*, int)                                                                       \
  X(cuDeviceGetAttribute, int*, int, int)                                                                 \
  X(cuDeviceTotalMem_v2, std::size_t*, int)                                                               \
  X(cuDeviceCanAccessPeer, int*, int, int)                                                                \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, int)                                                        \
  X(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                                     \
  X(cuCtxGetCurrent, ContextHandle*)                                                                      \
  X(cuCtxPushCurrent_v2, ContextHandle)                                                                   \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                                                   \
  X(cuCtxEnablePeerAccess, ContextHandle, unsigned)                                                       \
  X(cuCtxDisablePeerAccess, ContextHandle)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                              \
  X(cuPointerGetAttribute, void*, PointerAttribute, Address)                                              \
  X(cuPointerGetAttributes, unsigned, const PointerAttribute*, void**, Address)                           \
  X(cuMemGetInfo_v2, std::size_t*, std::size_t*)                                                          \
  X(cuMemAlloc_v2, Address*, std::size_t)                                                                 \
  X(cuMemFree_v2, Address)                                                                                \
  X(cuMemAllocAsync, Address*, std::size_t, StreamHandle)                                                 \
  X(cuMemFreeAsync, Address, StreamHandle)                                                                \
  X(cuMemHostAlloc, void**, std::size_t, unsigned)                                                        \
  X(cuMemFreeHost, void*)                                                                                 \
  X(cuMemHostRegister_v2, void*, std::size_t, unsigned)                                                   \
  X(cuMemHostUnregister, void*)                                                                           \
  X(cuMemGetAllocationGranularity, std::size_t*, const AllocationProperties*, int)                        \
  X(cuMemCreate, AllocationHandle*, std::size_t, const AllocationProperties*, std::uint64_t)              \
  X(cuMemRetainAllocationHandle, AllocationHandle*, void*)                                                \
  X(cuMemRelease, AllocationHandle)                                                                       \
  X(cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, std::uint64_t)                      \
  X(cuMemAddressFree, Address, std::size_t)                                                               \
  X(cuMemMap, Address, std::size_t, std::size_t, AllocationHandle, std::uint64_t)                         \
  X(cuMemUnmap, Address, std::size_t)                                                                     \
  X(cuMemSetAccess, Address, std::size_t, const AccessDescription*, std::size_t)                          \
  X(cuMemGetAccess, unsigned long long*, const Location*, Address)                                        \
  X(cuMemPoolGetAccess, int*, PoolHandle, Location*)                                                      \
  X(cuMemExportToShareableHandle, void*, AllocationHandle, int, std::uint64_t)                            \
  X(cuMemImportFromShareableHandle, AllocationHandle*, void*, int)                                        \
  X(cuIpcGetMemHandle, IpcHandle*, Address)                                                               \
  X(cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                                                 \
  X(cuIpcCloseMemHandle, Address)                                                                         \
  X(cuMemcpy, Address, Address, std::size_t)                                                              \
  X(cuMemcpyAsync, Address, Address, std::size_t, StreamHandle)                                           \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, StreamHandle)                                \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, StreamHandle)                                   \
  X(cuCtxGetStreamPriorityRange, int*, int*)                                                              \
  X(cuStreamCreateWithPriority, StreamHandle*, unsigned, int)                                             \
  X(cuStreamDestroy_v2, StreamHandle)                                                                     \
  X(cuStreamQuery, StreamHandle)                                                                          \
  X(cuStreamSynchronize, StreamHandle)                                                                    \
  X(cuStreamIsCapturing, StreamHandle, int*)                                                              \
  X(cuStreamWaitEvent, StreamHandle, EventHandle, unsigned)                                               \
  X(cuStreamWriteValue64_v2, StreamHandle, Address, std::uint64_t, unsigned)                              \
  X(cuStreamWaitValue64_v2, StreamHandle, Address, std::uint64_t, unsigned)                               \
  X(cuStreamGetCtx, StreamHandle, ContextHandle*)                                                         \
  X(cuStreamGetCaptureInfo_v2, StreamHandle, int*, std::uint64_t*, GraphHandle*, const GraphNodeHandle**, \
    std::size_t*)                                                                                         \
  X(cuUserObjectCreate, UserObjectHandle*, void*, HostFunction, unsigned, unsigned)                       \
  X(cuUserObjectRelease, UserObjectHandle, unsigned)                                                      \
  X(cuGraphRetainUserObject, GraphHandle, UserObjectHandle, unsigned, unsigned)                           \
  X(cuEventCreate, EventHandle*, unsigned)                                                                \
  X(cuEventDestroy_v2, EventHandle)                                                                       \
  X(cuEventRecord, EventHandle, StreamHandle)                                                             \
  X(cuEventQuery, EventHandle)                                                                            \
  X(cuModuleLoadData, ModuleHandle*, const void*)                                                         \
  X(cuModuleGetFunction, FunctionHandle*, ModuleHandle, const char*)                                      \
  X(cuFuncGetAttribute, int*, int, FunctionHandle)                                                        \
  X(cuMemGetHandleForAddressRange, void*, Address, std::size_t, int, unsigned long long)                  \
  X(cuFlushGPUDirectRDMAWrites, int, int)                                                                 \
  X(cuLaunchKernelEx, const LaunchConfiguration*, FunctionHandle, void**, void**)                         \
  X(cuLaunchKernel, FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    StreamHandle, void**, void**)

struct Driver {
#define PEERLANE_DECLARE(name, ...) \
  Result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  PEERLANE_CUDA_FUNCTIONS(PEERLANE_DECLARE)
#undef PEERLANE_DECLARE
};

/// Loads and initialises the driver. Throws `Unsupported`, with the cause, if there is none.
const Driver& driver();

/// True if this process has initialised CUDA already. Loads and initialises nothing.
bool driver_in_use();

/// Such as "CUDA_ERROR_OUT_OF_MEMORY".
std::string name_of(Result result);

/// Throws `Error` saying that `doing` failed, and how.
void check(Result result, const char* doing);

}  // namespace peerlane::cuda
