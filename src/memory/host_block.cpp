#include "memory/host_block.hpp"

#include <mutex>

#include "cuda/gpu.hpp"
#include "memory/reaper.hpp"
#include "os/log.hpp"
#include "os/process.hpp"
#include "os/shared_memory.hpp"

namespace peerlane::memory {
namespace {

class HostBlock final : public Block {
 public:
  explicit HostBlock(std::uint64_t size) : memory_(std::make_shared<os::SharedMemory>("peerlane", size)) {
    memory_->commit();
  }
  HostBlock(const os::SharedFd& fd, std::uint64_t size)
      : memory_(std::make_shared<os::SharedMemory>(fd, size)) {}
  HostBlock(const HostBlock&) = delete;
  HostBlock& operator=(const HostBlock&) = delete;

  ~HostBlock() override {
    if (pinned_by_)
      reap_between_waits(*pinned_by_, [kept = memory_] { cuda::driver().cuMemHostUnregister(kept->data()); });
  }

  Address address() const override { return reinterpret_cast<Address>(memory_->data()); }
  const os::SharedMemory& memory() const { return *memory_; }

  void pin(int gpu) override {
    constexpr unsigned portable_and_mapped = 3;
    const std::lock_guard lock(mutex_);
    if (std::exchange(tried_pinning_, true)) return;
    const cuda::OnGpu on_gpu(gpu);
    const auto result =
        cuda::driver().cuMemHostRegister_v2(memory_->data(), memory_->size(), portable_and_mapped);
    if (result == cuda::success) {
      pinned_by_ = gpu;
    } else {
      os::log(LogLevel::info, "{} bytes of shared memory cannot be pinned ({}), so GPU copies stage them",
              memory_->size(), cuda::name_of(result));
    }
  }

 private:
  std::shared_ptr<os::SharedMemory> memory_;
  std::mutex mutex_;
  bool tried_pinning_ = false;
  std::optional<int> pinned_by_;
};

/// Fills a new mapping's page table behind the caller's back, so that neither the first copy nor later ones
/// on fresh pages pay for it. It goes in steps, and gives up once the block is dropped.
void prefault_in_background(const std::weak_ptr<HostBlock>& mapped) {
  struct Prefaulter {
    os::ThreadPool thread{"peerlane-map", 1};
  };
  const auto prefault = [mapped] {
    constexpr std::size_t step = 4 << 20;
    for (std::size_t offset = 0;; offset += step) {
      const std::shared_ptr<HostBlock> block = mapped.lock();
      if (!block || offset >= block->memory().size()) return;
      block->memory().prefault(offset, std::min(step, block->memory().size() - offset));
    }
  };
  os::per_process<Prefaulter>().thread.submit(prefault, [](const os::Failure&) {});
}

}  // namespace

Allocation allocate_on_host(std::uint64_t size) {
  const auto block = make_reaped<HostBlock>(size);
  return {block, block->memory().size(), block->memory().fd()};
}

std::shared_ptr<Block> map_on_host(const os::SharedFd& fd, std::uint64_t size) {
  auto block = make_reaped<HostBlock>(fd, size);
  prefault_in_background(block);
  return block;
}

}  // namespace peerlane::memory
