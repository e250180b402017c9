#include "os/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <cerrno>

#include "peerlane/error.hpp"

namespace peerlane::os {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
// Older headers lack these, and older kernels refuse them, which only costs speed.
constexpr int madvise_populate_read = 22;
constexpr int madvise_collapse = 25;

/// Reserves addresses that start on a huge page, since only then can huge pages be mapped.
std::byte* reserve_aligned(std::size_t size) {
  void* reserved =
      ::mmap(nullptr, size + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) throw_errno(fmt::format("reserving {} bytes of address space", size));
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(reserved) % huge_page;
  std::byte* aligned = static_cast<std::byte*>(reserved) + before;
  if (before != 0) ::munmap(reserved, before);
  ::munmap(aligned + size, huge_page - before);
  return aligned;
}

std::size_t whole_pages(std::size_t size) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  return (std::max<std::size_t>(size, 1) + page - 1) / page * page;
}

void reserve_pages(const Fd& fd, std::size_t offset, std::size_t bytes) {
  while (::fallocate(fd.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno == EOPNOTSUPP) return;
    if (errno != EINTR) throw_errno("allocating shared memory");
  }
}

}  // namespace

SharedMemory::SharedMemory(const char* name, std::size_t size)
    : fd_(share(Fd::checked(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"))),
      size_(whole_pages(size)) {
  if (::ftruncate(fd_->get(), static_cast<off_t>(size_)) != 0 ||
      ::fcntl(fd_->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_errno(fmt::format("making {} bytes of shared memory", size));
  }
  map(*fd_);
}

SharedMemory::SharedMemory(const SharedFd& fd, std::size_t size) : size_(whole_pages(size)) {
  if (!fd) throw Error("the descriptor of the peer's memory did not arrive (raise `ulimit -n`)");
  struct stat status {};
  const int seals = ::fcntl(fd->get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(fd->get(), &status) != 0 || size_ < size ||
      static_cast<std::size_t>(status.st_size) < size_) {
    throw Error("the peer's shared memory is not sealed at its stated size");
  }
  map(*fd);
  // Or a forked child would keep the memory of a peer that has long gone.
  ::madvise(data_, size_, MADV_DONTFORK);
}

SharedMemory::~SharedMemory() { ::munmap(data_, size_); }

void SharedMemory::map(const Fd& fd) {
  data_ = reserve_aligned(size_);
  if (::mmap(data_, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd.get(), 0) == MAP_FAILED) {
    const std::string cause = describe_errno(errno);
    ::munmap(data_, size_);
    throw Error(fmt::format("mapping {} bytes of shared memory failed: {}", size_, cause));
  }
  ::madvise(data_, size_, MADV_HUGEPAGE);
}

void SharedMemory::commit() {
  // The kernel would call the out-of-memory killer rather than refuse.
  struct sysinfo machine {};
  if (::sysinfo(&machine) == 0 && size_ / machine.mem_unit > machine.totalram + machine.totalswap) {
    throw Error(fmt::format("cannot allocate {} bytes: that is more memory than this machine has", size_));
  }
  for (std::size_t offset = 0; offset < size_; offset += huge_page) {
    const std::size_t bytes = std::min(huge_page, size_ - offset);
    // Collapsing gives a huge page whatever the system's setting, but needs one small page to start from.
    reserve_pages(*fd_, offset, 1);
    prefault(offset, 1);
    if (bytes == huge_page && ::madvise(data_ + offset, bytes, madvise_collapse) == 0) continue;
    reserve_pages(*fd_, offset, bytes);
    prefault(offset, bytes);
  }
}

void SharedMemory::prefault(std::size_t offset, std::size_t bytes) const {
  ::madvise(data_ + offset, bytes, madvise_populate_read);
}

}  // namespace peerlane::os
