// cuMem: physical memory, addresses and access as separate steps, shared by descriptor or fabric handle.

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <span>

#include "export.hpp"
#include "machine.hpp"

using namespace peerlane::sim;

namespace {

constexpr std::size_t granularity = std::size_t{2} << 20;

bool is_granular(std::size_t size) { return size > 0 && size % granularity == 0; }

const Gpu& gpu_for(const CUmemAllocationProp* properties) {
  require(pointee(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED &&
          properties->win32HandleMetaData == nullptr);
  return machine().gpu(properties->location);
}

constexpr unsigned by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr unsigned by_fabric = CU_MEM_HANDLE_TYPE_FABRIC;

void require_available(unsigned handle_types) {
  require((handle_types & ~(by_descriptor | by_fabric)) == 0, CUDA_ERROR_NOT_SUPPORTED);
  require((handle_types & by_fabric) == 0 || machine().has_fabric, CUDA_ERROR_NOT_PERMITTED);
}

CUmemGenericAllocationHandle add_physical(std::shared_ptr<Storage> storage, unsigned handle_types) {
  const auto physical = std::make_shared<Physical>(Physical{std::move(storage), handle_types});
  return physical->handle = machine().physicals.add(physical);
}

// A descriptor comes by value, and stays the caller's to close.
std::shared_ptr<Storage> import_storage(void* shareable, unsigned type) {
  require_available(type);
  const auto fd = reinterpret_cast<std::intptr_t>(shareable);
  require(type == by_fabric || (type == by_descriptor && fd == static_cast<int>(fd)));
  auto storage = type == by_fabric ? Export::read(shareable, Export::Kind::fabric).open()
                                   : Storage::imported(static_cast<int>(fd));
  const Chassis& chassis = machine().chassis;
  if (storage->home().host != chassis.host) {
    require(type == by_fabric);
    require(chassis.shares_domain_with(storage->home()), CUDA_ERROR_NOT_PERMITTED);
  }
  return storage;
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
    const Gpu& gpu = gpu_for(properties);
    require(handle != nullptr && is_granular(size) && flags == 0);
    require_available(properties->requestedHandleTypes);
    const bool rdma_capable = properties->allocFlags.gpuDirectRDMACapable != 0;
    require(!rdma_capable || machine().gpudirect.claims_rdma(), CUDA_ERROR_INVALID_DEVICE);
    *handle = add_physical(Storage::on_gpu(gpu.home, size), properties->requestedHandleTypes);
    machine().physicals[*handle]->rdma_capable = rdma_capable;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call(__func__, Needs::init, [&] {
    if (--machine().physicals[handle]->references == 0) machine().physicals.erase(handle);
  });
}

// Gives the very handle that was mapped, even if that has been released since.
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return call(__func__, Needs::init, [&] {
    const Range* range = machine().memory.find(reinterpret_cast<Address>(address));
    require(range != nullptr && range->physical != nullptr);
    pointee(handle) = range->physical->handle;
    if (range->physical->references++ == 0) machine().physicals.restore(*handle, range->physical);
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return call(__func__, Needs::init, [&] {
    const Physical& physical = *machine().physicals[handle];
    pointee(properties) = {};
    properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->requestedHandleTypes = static_cast<CUmemAllocationHandleType>(physical.handle_types);
    properties->allocFlags.gpuDirectRDMACapable = physical.rdma_capable ? 1 : 0;
    properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties->location.id = machine().ordinal_of(physical.storage->home());
  });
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
    const auto& physical = machine().physicals[handle];
    const auto& storage = physical->storage;
    require(is_granular(address) && is_granular(size) && flags == 0);
    require(offset == 0 && size == storage->size(), CUDA_ERROR_NOT_SUPPORTED);
    require(machine().memory.reservation(address).contains(address, size));
    const Window window{{address, size}, storage->data(), storage};
    machine().memory.add(window, Origin::mapped, machine().ordinal_of(storage->home())).physical = physical;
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
    const std::vector<Range*> ranges = whole_mappings({address, size});
    for (const CUmemAccessDesc& grant : std::span(grants, count)) {
      const Gpu& gpu = machine().gpu(grant.location);
      for (const Range* range : ranges) {
        require(grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE || gpu.can_reach(range->storage->home()),
                CUDA_ERROR_INVALID_DEVICE);
      }
    }
    for (Range* range : ranges) {
      for (const CUmemAccessDesc& grant : std::span(grants, count))
        range->access[grant.location.id] = grant.flags;
    }
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const Range* range = machine().memory.find(address);
    require(range != nullptr && range->origin == Origin::mapped);
    pointee(flags) = range->access[machine().gpu(pointee(location)).ordinal];
  });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call(__func__, Needs::init, [&] {
    const Physical& physical = *machine().physicals[handle];
    require(shareable != nullptr && flags == 0);
    require(std::has_single_bit<unsigned>(type) && (physical.handle_types & type) != 0);
    if (type == by_fabric) return Export::write(shareable, Export::Kind::fabric, *physical.storage);
    const int fd = fcntl(physical.storage->fd(), F_DUPFD_CLOEXEC, 0);
    require(fd >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(shareable) = fd;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type) {
  return call(__func__, Needs::init, [&] {
    require(handle != nullptr);
    *handle = add_physical(import_storage(shareable, type), 0);
  });
}

}  // extern "C"
