#include "lanes/rdma/keys.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "cuda/gpudirect.hpp"
#include "peerlane/error.hpp"

namespace peerlane::lanes::rdma {
namespace {

verbs::Registration register_on_gpu(verbs::Device& device, const Memory& memory, verbs::Access access) {
  const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t start = memory.address / page * page;
  const std::uint64_t size = (memory.address + memory.size - start + page - 1) / page * page;
  std::string by_dma_buf = "the driver has none, as only its open kernel module does";
  try {
    if (cuda::gpudirect_claims(*memory.gpu).has_dma_buf) {
      const os::Fd dma_buf = cuda::export_dma_buf(*memory.gpu, start, size);
      return {device.domain.get(), start, size, access, &dma_buf};
    }
  } catch (const std::runtime_error& error) {
    by_dma_buf = error.what();
  }
  try {
    return {device.domain.get(), start, size, access};
  } catch (const std::system_error& error) {
    const bool has_module = ::access("/sys/module/nvidia_peermem", F_OK) == 0;
    throw Error(
        fmt::format("{} cannot register memory of cuda:{}, neither by dma-buf ({}) nor as peer memory ({}{})",
                    device.name, *memory.gpu, by_dma_buf, error.what(),
                    has_module ? "" : "; the module is missing: `modprobe nvidia-peermem`"));
  }
}

}  // namespace

verbs::Key key_for(verbs::Device& device, const Memory& memory, verbs::Access access) {
  return device.registrations.find_or(memory.owner, memory.address, memory.size, access, [&] {
    return memory.gpu
               ? register_on_gpu(device, memory, access)
               : verbs::Registration::of_host(device.domain.get(), memory.address, memory.size, access);
  });
}

}  // namespace peerlane::lanes::rdma
