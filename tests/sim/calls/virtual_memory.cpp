// cuMem: physical memory, addresses and access as separate steps, shared by descriptor.

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <span>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

constexpr std::size_t granularity = std::size_t{2} << 20;

bool is_granular(std::size_t size) { return size > 0 && size % granularity == 0; }

int gpu_at(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return machine().gpu(location.id).ordinal;
}

int gpu_for(const CUmemAllocationProp* properties) {
  require(pointee(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED &&
          properties->win32HandleMetaData == nullptr);
  return gpu_at(properties->location);
}

void require_descriptor(CUmemAllocationHandleType type) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
}

/// The mappings that make up `span` exactly.
std::vector<Range*> whole_mappings(Span span) {
  auto ranges = machine().memory.covering(span);
  require(!ranges.empty() && ranges.front()->origin == Origin::mapped);
  require(ranges.front()->start == span.start && ranges.back()->end() == span.end());
  return ranges;
}

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*minimum_or_recommended*/) {
  return call(__func__, Needs::init, [&] {
    gpu_for(properties);
    pointee(bytes) = granularity;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    const int gpu = gpu_for(properties);
    require(handle != nullptr && is_granular(size) && flags == 0);
    const bool exportable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    if (exportable) require_descriptor(properties->requestedHandleTypes);
    *handle = machine().physicals.add({Storage::on_gpu(gpu, size), exportable});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call(__func__, Needs::init, [&] { machine().physicals.erase(handle); });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, std::size_t size, std::size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    require(address != nullptr && is_granular(size) && std::popcount(alignment) <= 1 && flags == 0);
    *address = machine().memory.reserve(size, std::max(alignment, granularity)).start;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t size) {
  return call(__func__, Needs::init, [&] {
    const Span span{address, size};
    require(size > 0 && machine().memory.reservation(address) == span && !machine().memory.overlaps(span));
    machine().memory.unreserve(address);
  });
}

CUresult cuMemMap(CUdeviceptr address, std::size_t size, std::size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    const auto& storage = machine().physicals[handle].storage;
    require(is_granular(address) && is_granular(size) && flags == 0);
    require(offset == 0 && size == storage->size(), CUDA_ERROR_NOT_SUPPORTED);
    require(machine().memory.reservation(address).contains(address, size));
    machine().memory.add({{address, size}, storage->data(), storage}, Origin::mapped, storage->gpu());
  });
}

// Waits for nothing, so work that is still queued faults.
CUresult cuMemUnmap(CUdeviceptr address, std::size_t size) {
  return call(__func__, Needs::init, [&] {
    for (const Range* range : whole_mappings({address, size})) machine().memory.remove(*range);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t size, const CUmemAccessDesc* grants,
                        std::size_t count) {
  return call(__func__, Needs::init, [&] {
    require(grants != nullptr && count > 0);
    for (Range* range : whole_mappings({address, size})) {
      for (const CUmemAccessDesc& grant : std::span(grants, count))
        range->access[gpu_at(grant.location)] = grant.flags;
    }
  });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    const Physical& physical = machine().physicals[handle];
    require_descriptor(type);
    require(shareable != nullptr && physical.exportable && flags == 0);
    const int fd = fcntl(physical.storage->fd(), F_DUPFD_CLOEXEC, 0);
    require(fd >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(shareable) = fd;
  });
}

// The descriptor comes by value, and stays the caller's to close.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type) {
  return call(__func__, Needs::init, [&] {
    require_descriptor(type);
    const auto fd = reinterpret_cast<std::intptr_t>(shareable);
    require(handle != nullptr && fd == static_cast<int>(fd));
    *handle = machine().physicals.add({Storage::imported(static_cast<int>(fd)), false});
  });
}

}  // extern "C"
