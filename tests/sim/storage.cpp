#include "storage.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>

#include "api.hpp"

namespace peerlane::sim {
namespace {

std::array<std::atomic<std::size_t>, max_gpus> allocated;
std::atomic<std::uint64_t> last_id = std::uint64_t{1} << 32;  // Clear of the buffer ids.

// The name is how an importer learns the GPU.
std::string memfd_name(const Home& gpu) {
  return "simulated-gpu-" + std::to_string(gpu.host) + "-" + std::to_string(gpu.clique) + "-" +
         std::to_string(gpu.index);
}

struct stat status_of(int fd) {
  struct stat status = {};
  require(fstat(fd, &status) == 0);
  return status;
}

std::byte* map(int fd, std::size_t size) {
  const int flags = fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(data);
}

}  // namespace

FileId FileId::of(int fd) {
  const auto status = status_of(fd);
  return {status.st_dev, status.st_ino};
}

Storage::Storage(Descriptor file, std::size_t size, const Home& home)
    : file_(std::move(file)), size_(size), home_(home), data_(map(file_.get(), size)), id_(++last_id) {}

Storage::~Storage() {
  munmap(data_, size_);
  if (counted_) allocated[home_.index] -= size_;
}

std::shared_ptr<Storage> Storage::on_gpu(const Home& gpu, std::size_t size) {
  require(size <= free_memory(gpu), CUDA_ERROR_OUT_OF_MEMORY);
  Descriptor file(memfd_create(memfd_name(gpu).c_str(), MFD_CLOEXEC));
  require(file.get() >= 0 && ftruncate(file.get(), static_cast<off_t>(size)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  std::shared_ptr<Storage> storage(new Storage(std::move(file), size, gpu));
  allocated[gpu.index] += size;
  storage->counted_ = true;
  storage->scribble();
  return storage;
}

std::shared_ptr<Storage> Storage::on_host(std::size_t size) {
  std::shared_ptr<Storage> storage(new Storage(Descriptor(), size, {}));
  storage->scribble();
  return storage;
}

std::shared_ptr<Storage> Storage::imported(int fd) {
  std::error_code ignored;
  const std::string name = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
  Home gpu;
  require(std::sscanf(name.c_str(), "/memfd:simulated-gpu-%d-%d-%d", &gpu.host, &gpu.clique, &gpu.index) ==
          3);
  Descriptor file(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  require(file.get() >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  return std::shared_ptr<Storage>(new Storage(std::move(file), status_of(fd).st_size, gpu));
}

// Nothing promises that fresh memory is zero. Spoiling both ends shows that without touching every page.
void Storage::scribble() {
  constexpr int garbage = 0xa5;
  const std::size_t bytes = std::min(size_, std::size_t{64} << 10);
  std::memset(data_, garbage, bytes);
  std::memset(data_ + size_ - bytes, garbage, bytes);
}

std::size_t free_memory(const Home& gpu) { return gpu_memory - allocated[gpu.index]; }

}  // namespace peerlane::sim
