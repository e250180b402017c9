// Allocating, pinning and describing memory.

#include <algorithm>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <limits>
#include <string>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

Address allocate(std::size_t size, Origin origin, const Gpu& gpu) {
  require(size > 0);
  return machine().memory.place(Storage::on_gpu(gpu.home, size), origin, gpu.ordinal).start;
}

void* allocate_pinned(std::size_t size) {
  require(size > 0);
  const auto storage = Storage::on_host(size);
  const Span span{reinterpret_cast<Address>(storage->data()), size};
  return machine().memory.add({span, storage->data(), storage}, Origin::pinned, current_gpu().ordinal).data;
}

std::shared_ptr<Stream> uncaptured_stream(CUstream handle) {
  auto stream = machine().stream(handle);
  require(Capture::of(*stream) == nullptr, CUDA_ERROR_NOT_SUPPORTED);  // Graphs here own no memory.
  return stream;
}

const Range& range_starting_at(Address start, std::initializer_list<Origin> origins,
                               CUresult refusal = CUDA_ERROR_INVALID_VALUE) {
  const Range* range = machine().memory.find(start);
  require(range != nullptr && range->start == start && std::ranges::count(origins, range->origin) > 0,
          refusal);
  return *range;
}

void free_when_idle(const char* call, Address start, std::initializer_list<Origin> origins,
                    CUresult refusal = CUDA_ERROR_INVALID_VALUE) {
  machine().gpu(range_starting_at(start, origins, refusal).gpu).synchronise_implicitly(call);
  // Looked up again, since another thread may have freed it during the wait.
  machine().memory.remove(range_starting_at(start, origins, refusal));
}

bool cpu_can_access(Span span, Access access) {
  std::ifstream maps("/proc/self/maps");
  Address checked = span.start;
  Address start = 0;
  Address end = 0;
  char dash = 0;
  std::string permissions;
  while (checked < span.end() && maps >> std::hex >> start >> dash >> end >> permissions) {
    const bool allowed = permissions.starts_with(access == Access::write ? "rw" : "r");
    if (allowed && start <= checked && checked < end) checked = end;
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return checked >= span.end();
}

// Each attribute has a width of its own. Unknown memory, where `range` is null, gets zeroes.
void describe(const Range* range, Address address, CUpointer_attribute attribute, void* out) {
  const auto write = [&]<class T>(T value) {
    if (range == nullptr) value = T{};
    std::memcpy(out, &value, sizeof(T));
  };
  const Range& known = range != nullptr ? *range : Range{};
  const Span whole = known.origin == Origin::mapped ? machine().memory.reservation(address) : Span{known};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return write(known.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return write(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return write(known.on_host() ? address : Address{0});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return write(known.buffer_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return write(0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return write(known.gpu);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return write(known.origin == Origin::allocated ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return write(known.rdma_capable() && machine().gpudirect.claims_rdma() ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return write(whole.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return write(whole.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return write(known.start);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return write(known.size);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return write(known.storage ? known.storage->id() : known.buffer_id);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:  // Its width is not documented, so this is the widest.
      return write(std::uint64_t{known.physical ? known.physical->handle_types : 0});
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return write(known.origin == Origin::pooled ? pool_of(machine().gpu(known.gpu)) : nullptr);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return write(1U);
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return call(__func__, Needs::context, [&] {
    if (free != nullptr) *free = free_memory(current_gpu().home);
    if (total != nullptr) *total = gpu_memory;
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, std::size_t size) {
  return call(__func__, Needs::context, [&] {
    require(address != nullptr);
    *address = allocate(size, Origin::allocated, current_gpu());
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    if (address != 0) free_when_idle("cuMemFree", address, {Origin::allocated, Origin::pooled});
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t size, CUstream stream) {
  return call(__func__, Needs::context, [&] {
    require(address != nullptr);
    *address = allocate(size, Origin::pooled, uncaptured_stream(stream)->gpu());
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call(__func__, Needs::context, [&] {
    const auto id = range_starting_at(address, {Origin::allocated, Origin::pooled}).buffer_id;
    uncaptured_stream(stream)->enqueue([address, id] {
      const std::scoped_lock locked(machine().lock);
      const Range* range = machine().memory.find(address);
      if (range == nullptr || range->buffer_id != id) fault_at(address, 0, "the memory was freed twice");
      machine().memory.remove(*range);
    });
  });
}

CUresult cuMemHostAlloc(void** pointer, std::size_t size, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    constexpr unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    require(pointer != nullptr && (flags & ~known) == 0);
    *pointer = allocate_pinned(size);
  });
}

CUresult cuMemAllocHost_v2(void** pointer, std::size_t size) {
  return call(__func__, Needs::context, [&] {
    require(pointer != nullptr);
    *pointer = allocate_pinned(size);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, Needs::context, [&] {
    if (pointer != nullptr)
      free_when_idle("cuMemFreeHost", reinterpret_cast<Address>(pointer), {Origin::pinned});
  });
}

CUresult cuMemHostRegister_v2(void* pointer, std::size_t size, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    constexpr unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    const Span span{reinterpret_cast<Address>(pointer), size};
    const Access access = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0 ? Access::read : Access::write;
    require((flags & ~known) == 0 && span.start < span.end() && cpu_can_access(span, access));
    require(!machine().memory.overlaps(span), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    const Window window{span, static_cast<std::byte*>(pointer), nullptr};
    Range& range = machine().memory.add(window, Origin::registered, current_gpu().ordinal);
    range.access.fill(static_cast<CUmemAccess_flags>(access));
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call(__func__, Needs::context, [&] {
    free_when_idle("cuMemHostUnregister", reinterpret_cast<Address>(pointer), {Origin::registered},
                   CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

// Unlike the call below, this one refuses unknown memory.
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const Range* range = machine().memory.find(address);
    require(value != nullptr && range != nullptr);
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && this_thread().depth > 0)
      require(current_gpu().may_access(*range, Access::read));
    describe(range, address, attribute, value);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    require(count > 0 && attributes != nullptr && values != nullptr);
    const Range* range = machine().memory.find(address);
    for (unsigned i = 0; i < count; ++i) {
      require(values[i] != nullptr);
      describe(range, address, attributes[i], values[i]);
    }
  });
}

}  // extern "C"
