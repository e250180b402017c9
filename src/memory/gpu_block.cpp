#include "memory/gpu_block.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/gpudirect.hpp"
#include "cuda/handles.hpp"
#include "memory/reaper.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {
namespace {

using cuda::check;
using cuda::driver;

void check_reach(cuda::Result result, const char* doing, std::string_view cure = "") {
  if (result == cuda::success || result == cuda::out_of_memory) return check(result, doing);
  throw Unreachable(fmt::format("{} failed: {}{}", doing, cuda::name_of(result), cure));
}

/// GPU memory, with the steps that undo its making. They run in reverse, so a half-made block is undone too.
class GpuBlock final : public Block {
 public:
  explicit GpuBlock(int gpu) : gpu_(gpu) {}
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;

  ~GpuBlock() override {
    cuda::release_on(gpu_, [&] {
      for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
    });
  }

  Address address() const override { return address_; }

  void allocate(std::uint64_t size) {
    check(driver().cuMemAlloc_v2(&address_, size), "allocating GPU memory");
    undo_between_waits(driver().cuMemFree_v2);
  }

  void open(const cuda::IpcHandle& handle) {
    constexpr unsigned lazy_peer_access = 1;
    check(driver().cuIpcOpenMemHandle_v2(&address_, handle, lazy_peer_access),
          "opening the peer's IPC handle");
    undo_between_waits(driver().cuIpcCloseMemHandle);
  }

  void reserve(std::uint64_t size, const char* doing) {
    check(driver().cuMemAddressReserve(&address_, size, 0, 0, 0), doing);
    undo_.emplace_back([this, size] { driver().cuMemAddressFree(address_, size); });
  }

  /// Takes over `handle`, and maps it after what is mapped already.
  void append(cuda::AllocationHandle handle, std::uint64_t size) {
    undo_.emplace_back([handle] { driver().cuMemRelease(handle); });
    const Address at = address_ + mapped_;
    check_reach(driver().cuMemMap(at, size, 0, handle, 0), "mapping GPU memory");
    undo_.emplace_back([at, size] { driver().cuMemUnmap(at, size); });
    mapped_ += size;
  }

  /// Only cuMem memory has access for each GPU. A legacy handle is open in one context.
  bool admit(int gpu) override {
    if (mapped_ == 0) return false;
    const cuda::OnGpu on_gpu(gpu);
    const cuda::AccessDescription access{{.id = gpu}};
    check_reach(driver().cuMemSetAccess(address_, mapped_, &access, 1), "granting access to GPU memory");
    return true;
  }

 private:
  void undo_between_waits(cuda::Result (*release)(Address)) {
    undo_.emplace_back(
        [this, release] { reap_between_waits(gpu_, [release, address = address_] { release(address); }); });
  }

  int gpu_;
  Address address_ = 0;
  std::uint64_t mapped_ = 0;
  std::vector<os::Task> undo_;
};

template <class Make>
std::shared_ptr<Block> make_block(int gpu, Make&& make) {
  const cuda::OnGpu on_gpu(gpu);
  return retry_after_reaping([&] {
    auto block = make_reaped<GpuBlock>(gpu);
    make(*block);
    return block;
  });
}

cuda::AllocationHandle import_chunk(const ChunkHandle& chunk) {
  // A descriptor is passed by value, and a fabric handle by its address.
  std::string fabric = chunk.fabric;
  void* shareable =
      chunk.fd ? reinterpret_cast<void*>(static_cast<std::intptr_t>(chunk.fd->get())) : fabric.data();
  cuda::AllocationHandle handle = 0;
  const cuda::Result result = driver().cuMemImportFromShareableHandle(
      &handle, shareable, chunk.fd ? handle_type::descriptor : handle_type::fabric);
  if (chunk.fd) {
    check_reach(result, "importing GPU memory");
  } else {
    check_reach(result, "importing GPU memory by fabric handle",
                "; both processes must be in one NVLink domain, and share an IMEX channel");
  }
  return handle;
}

/// With a fabric handle too, if the driver will. Only trying tells: GPUs claim them where no IMEX channel is.
cuda::Result create(cuda::AllocationHandle& handle, std::uint64_t size, int gpu) {
  const bool for_nics = cuda::gpudirect_claims(gpu).covers_cumem;
  const auto attempt = [&](int handle_types) {
    const cuda::AllocationProperties properties{
        .handle_types = handle_types, .location = {.id = gpu}, .is_rdma_capable = for_nics};
    return driver().cuMemCreate(&handle, size, &properties, 0);
  };
  const bool has_both = attempt(handle_type::descriptor | handle_type::fabric) == cuda::success;
  return has_both ? cuda::success : attempt(handle_type::descriptor);
}

std::string fabric_handle_of(cuda::AllocationHandle handle) {
  std::string fabric(fabric_handle_bytes, '\0');
  const cuda::Result result =
      driver().cuMemExportToShareableHandle(fabric.data(), handle, handle_type::fabric, 0);
  return result == cuda::success ? fabric : std::string();
}

}  // namespace

Allocation allocate_on_gpu(std::uint64_t size, int gpu, Fill fill) {
  const cuda::OnGpu on_gpu(gpu);
  const cuda::AllocationProperties properties{.location = {.id = gpu}};
  std::size_t granule = 0;
  check(driver().cuMemGetAllocationGranularity(&granule, &properties, 0), "asking for the GPU's page size");

  Allocation allocation;
  allocation.size = (std::max<std::uint64_t>(size, 1) + granule - 1) / granule * granule;
  cuda::AllocationHandle handle = 0;
  allocation.block = make_block(gpu, [&](GpuBlock& block) {
    const std::string doing = fmt::format("allocating {} bytes on cuda:{}", allocation.size, gpu);
    block.reserve(allocation.size, doing.c_str());
    check(create(handle, allocation.size, gpu), doing.c_str());
    block.append(handle, allocation.size);
    block.admit(gpu);
  });

  int fd = -1;
  check(driver().cuMemExportToShareableHandle(&fd, handle, handle_type::descriptor, 0),
        "exporting GPU memory");
  allocation.fd = os::share(os::Fd(fd));
  ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  allocation.fabric = fabric_handle_of(handle);
  if (fill == Fill::none) return allocation;

  const cuda::Stream stream = cuda::make_stream();
  check(driver().cuMemsetD8Async(allocation.block->address(), 0, allocation.size, stream.get()),
        "zeroing GPU memory");
  check(driver().cuStreamSynchronize(stream.get()), "zeroing GPU memory");
  return allocation;
}

std::shared_ptr<Block> map_on_gpu(const os::SharedFd& fd, std::uint64_t size, int gpu) {
  const ChunkHandle whole{size, fd};
  return map_on_gpu({&whole, 1}, gpu);
}

std::shared_ptr<Block> map_on_gpu(std::span<const ChunkHandle> chunks, int gpu) {
  std::uint64_t size = 0;
  for (const ChunkHandle& chunk : chunks) {
    if (!chunk.fd && chunk.fabric.size() != fabric_handle_bytes)
      throw Error("the descriptor of the peer's GPU memory did not arrive (raise `ulimit -n`)");
    size += chunk.size;
  }
  return make_block(gpu, [&](GpuBlock& block) {
    block.reserve(size, "reserving GPU addresses");
    for (const ChunkHandle& chunk : chunks) block.append(import_chunk(chunk), chunk.size);
    block.admit(gpu);
  });
}

cuda::IpcHandle export_legacy(Address start, int gpu) {
  const cuda::OnGpu on_gpu(gpu);
  cuda::IpcHandle handle{};
  check(driver().cuIpcGetMemHandle(&handle, start), "making an IPC handle");
  return handle;
}

std::shared_ptr<Block> map_legacy(const cuda::IpcHandle& handle, int gpu) {
  return make_block(gpu, [&](GpuBlock& block) { block.open(handle); });
}

std::shared_ptr<Block> allocate_scratch(std::uint64_t size, int gpu) {
  return make_block(gpu, [&](GpuBlock& block) { block.allocate(size); });
}

}  // namespace peerlane::memory
