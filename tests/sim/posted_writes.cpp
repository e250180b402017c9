#include "posted_writes.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

namespace peerlane::sim {

// Through the file rather than the mapping, since ThreadSanitizer would not see a real NIC's accesses either.
void PostedWrite::land() const {
  if (pwrite(storage->fd(), bytes.data(), bytes.size(), offset) != std::ssize(bytes)) std::abort();
}

void PostedWrites::post(PostedWrite write) {
  const std::scoped_lock locked(lock_);
  // Or writing the same buffer again and again would take ever more memory.
  std::erase_if(writes_, [&](const PostedWrite& earlier) {
    return earlier.offset >= write.offset && earlier.end() <= write.end() && earlier.storage == write.storage;
  });
  writes_.push_back(std::move(write));
}

void PostedWrites::read(const Storage& storage, std::size_t offset, std::span<std::byte> bytes) {
  const std::scoped_lock locked(lock_);
  if (pread(storage.fd(), bytes.data(), bytes.size(), offset) != std::ssize(bytes)) std::abort();
  for (const PostedWrite& write : writes_) {
    const std::size_t start = std::max(offset, write.offset);
    const std::size_t end = std::min(offset + bytes.size(), write.end());
    if (write.storage.get() != &storage || start >= end) continue;
    std::memcpy(&bytes[start - offset], &write.bytes[start - write.offset], end - start);
  }
}

void PostedWrites::land(const std::function<bool(const PostedWrite&)>& chosen) {
  const std::scoped_lock locked(lock_);
  std::map<const Storage*, std::size_t> due_before;
  for (std::size_t i = 0; i < writes_.size(); ++i) {
    if (chosen(writes_[i])) due_before[writes_[i].storage.get()] = i + 1;
  }
  std::deque<PostedWrite> kept;
  for (std::size_t i = 0; i < writes_.size(); ++i) {
    if (i < due_before[writes_[i].storage.get()]) {
      writes_[i].land();
    } else {
      kept.push_back(std::move(writes_[i]));
    }
  }
  writes_ = std::move(kept);
}

PostedWrites& posted_writes() {
  static auto* const instance = new PostedWrites;  // Never destroyed: a NIC runs until the process ends.
  return *instance;
}

}  // namespace peerlane::sim
