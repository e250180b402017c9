#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "os/fd.hpp"
#include "peerlane/device.hpp"

namespace peerlane::memory {

using Address = std::uint64_t;

/// Memory that peerlane put into this address space: allocated here, or mapped from a peer.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  virtual Address address() const = 0;

  /// Lets GPUs reach host memory directly from now on, if the driver will.
  virtual void pin(int /*gpu*/) {}

  /// Lets one more GPU reach it. False if that GPU needs a mapping of its own. Throws if the driver refuses.
  virtual bool admit(int /*gpu*/) { return true; }
};

/// A block that peers can map by its descriptor.
struct Allocation {
  std::shared_ptr<Block> block;
  std::uint64_t size = 0;
  os::SharedFd fd;
  /// Never repeats in a process, and is no driver's buffer id.
  std::uint64_t id = 0;
  /// For other machines of the NVLink domain; empty unless the driver makes fabric handles here.
  std::string fabric{};
};

/// Zeroing GPU memory waits for a stream; `none` queues no work and waits for none.
enum class Fill { zeros, none };

/// Host memory (a memfd) or GPU memory (cuMem).
std::shared_ptr<const Allocation> allocate(std::uint64_t size, Device device, Fill fill = Fill::zeros);

/// The live allocation that holds all of a range, whichever way that memory was registered; else null.
std::shared_ptr<const Allocation> find_allocation(Address address, std::uint64_t size);

}  // namespace peerlane::memory
