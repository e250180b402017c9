// GPUDirect RDMA: dma-bufs, the flush, and the registrations that the simulated verbs ask for.

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "machine.hpp"
#include "posted_writes.hpp"

using namespace peerlane::sim;

namespace {

/// The contents of the file that stands for a dma-buf.
struct DmaBuf {
  static constexpr std::uint64_t expected_mark = 0x6675622d616d64;

  std::uint64_t mark = 0;
  Span span;
  std::uint64_t newest_buffer_id = 0;  ///< Of the time of export. A higher one means other memory.
};

std::uint64_t newest_buffer_id(const std::vector<Range*>& ranges) {
  std::uint64_t newest = 0;
  for (const Range* range : ranges) newest = std::max(newest, range->buffer_id);
  return newest;
}

}  // namespace

extern "C" {

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, std::size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags) {
  return call(__func__, Needs::context, [&] {
    require(machine().gpudirect.claims_dmabuf(), CUDA_ERROR_NOT_SUPPORTED);
    require(handle != nullptr && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0);
    require(size > 0 && size % host_page == 0 && address % host_page == 0);
    const std::vector<Range*> ranges = rdma_ranges(machine().memory, {address, size});
    require(!ranges.empty());

    const DmaBuf contents{DmaBuf::expected_mark, {address, size}, newest_buffer_id(ranges)};
    Descriptor file(memfd_create("simulated-dma-buf", MFD_CLOEXEC));
    require(write(file.get(), &contents, sizeof(contents)) == sizeof(contents), CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(handle) = file.release();
  });
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope) {
  return call(__func__, Needs::context, [&] {
    require(machine().gpudirect.claims_rdma(), CUDA_ERROR_NOT_SUPPORTED);
    require(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
    require(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER ||
            scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
    ++machine().counters.rdma_flushes;
    const Home home = current_gpu().home;
    posted_writes().land([&](const PostedWrite& write) { return write.storage->home() == home; });
  });
}

int peerlane_sim_open_address(std::uint64_t address, std::size_t size, std::unique_ptr<Aperture>* aperture) {
  const std::scoped_lock locked(machine().lock);
  const Range* first = machine().memory.find(address);
  if (!machine().memory.is_device_address(address) || (first != nullptr && first->on_host())) return 0;
  const std::vector<Range*> ranges = rdma_ranges(machine().memory, {address, size});
  if (!machine().gpudirect.registers_addresses() || ranges.empty()) return EFAULT;
  *aperture = machine().gpudirect.open({address, size}, ranges);
  return 0;
}

int peerlane_sim_open_dmabuf(int fd, std::uint64_t offset, std::size_t size,
                             std::unique_ptr<Aperture>* aperture) {
  const std::scoped_lock locked(machine().lock);
  if (!machine().gpudirect.registers_dmabufs()) return EOPNOTSUPP;
  DmaBuf exported;
  if (pread(fd, &exported, sizeof(exported), 0) < 0 && errno == EBADF) return EBADF;
  const Span span{exported.span.start + offset, size};
  if (exported.mark != DmaBuf::expected_mark || !exported.span.contains(span.start, size)) return EINVAL;
  const std::vector<Range*> ranges = rdma_ranges(machine().memory, exported.span);
  if (newest_buffer_id(ranges) != exported.newest_buffer_id) return EINVAL;
  *aperture = machine().gpudirect.open(span, ranges);
  return 0;
}

void peerlane_sim_gpudirect(const char* mode) {
  const std::scoped_lock locked(machine().lock);
  machine().gpudirect.set_mode(mode);
}

void peerlane_sim_rdma_ordering(const char* ordering) {
  const std::scoped_lock locked(machine().lock);
  machine().gpudirect.set_ordering(ordering);
}

}  // extern "C"
