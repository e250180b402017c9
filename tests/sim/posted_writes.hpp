#pragma once

// What NICs have written to GPU memory, and the GPU does not see yet.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "aperture.hpp"
#include "storage.hpp"

namespace peerlane::sim {

struct PostedWrite {
  std::shared_ptr<Storage> storage;
  std::size_t offset = 0;
  std::vector<std::byte> bytes;
  const Aperture* aperture = nullptr;
  std::uint32_t queue_pair = 0;

  [[nodiscard]] std::size_t end() const { return offset + bytes.size(); }
  void land() const;
};

/// Has a lock of its own, so that a NIC never waits for the driver.
class PostedWrites {
 public:
  void post(PostedWrite write);
  /// Memory as a NIC sees it, which is with every write.
  void read(const Storage& storage, std::size_t offset, std::span<std::byte> bytes);
  /// Lands the chosen writes and, to keep the order, the earlier ones to the same storage.
  void land(const std::function<bool(const PostedWrite&)>& chosen);

 private:
  std::mutex lock_;
  std::deque<PostedWrite> writes_;
};

PostedWrites& posted_writes();

}  // namespace peerlane::sim
