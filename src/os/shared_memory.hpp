#pragma once

#include <cstddef>
#include <cstdint>

#include "os/fd.hpp"

namespace peerlane::os {

/// A mapping of a sealed memfd, which neither side can shrink under the other. Needs no `/dev/shm`.
class SharedMemory {
 public:
  /// Makes `size` zeroed bytes. Pages are taken when first touched.
  SharedMemory(const char* name, std::size_t size);
  /// Maps what a peer made. `fd` is null if it was lost on the way.
  SharedMemory(const SharedFd& fd, std::size_t size);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  /// Null in a mapping of what a peer made.
  const SharedFd& fd() const { return fd_; }

  /// Takes all the pages now, huge ones where possible, so that a shortage is an error and not a SIGBUS.
  void commit();

  /// Fills the page table for a range, which is far cheaper than a fault for each page.
  void prefault(std::size_t offset, std::size_t bytes) const;

 private:
  void map(const Fd& fd);

  SharedFd fd_;
  std::byte* data_ = nullptr;
  std::size_t size_;
};

}  // namespace peerlane::os
