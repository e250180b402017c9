#pragma once

// Unified addressing: which addresses the driver knows, and what lies behind them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "api.hpp"
#include "storage.hpp"

namespace peerlane::sim {

using Address = CUdeviceptr;

enum class Origin {
  allocated,   ///< cuMemAlloc
  pooled,      ///< cuMemAllocAsync
  opened,      ///< cuIpcOpenMemHandle
  mapped,      ///< cuMemMap
  pinned,      ///< cuMemHostAlloc
  registered,  ///< cuMemHostRegister
};

enum class Access { read = CU_MEM_ACCESS_FLAGS_PROT_READ, write = CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

struct Span {
  Address start = 0;
  std::size_t size = 0;

  [[nodiscard]] Address end() const { return start + size; }
  [[nodiscard]] bool contains(Address address, std::size_t bytes = 1) const {
    return address - start < size && bytes <= size - (address - start);
  }
  bool operator==(const Span&) const = default;
};

/// Addresses together with their bytes. It stays safe to use if the memory is unmapped meanwhile.
struct Window : Span {
  std::byte* data = nullptr;
  std::shared_ptr<Storage> storage;  ///< Null for memory that the user owns.

  [[nodiscard]] std::byte* at(Address address) const { return data + (address - start); }
};

/// Memory from cuMemCreate, or imported.
struct Physical {
  std::shared_ptr<Storage> storage;
  unsigned handle_types = 0;  ///< How it may be exported.
  CUmemGenericAllocationHandle handle = 0;
  unsigned references = 1;  ///< To the handle. Mappings keep the memory without one.
  bool rdma_capable = false;
};

struct Range : Window {
  Origin origin = Origin::allocated;
  int gpu = 0;  ///< An ordinal; -1 for imported memory of a GPU that this process does not see.
  std::uint64_t buffer_id = 0;
  std::array<CUmemAccess_flags, max_gpus>
      access{};  ///< By ordinal. `Gpu::may_access` adds what peers are allowed.
  unsigned opens = 1;
  std::shared_ptr<Physical> physical = nullptr;  ///< Behind a cuMem mapping.

  [[nodiscard]] bool on_host() const { return origin == Origin::pinned || origin == Origin::registered; }
  [[nodiscard]] bool rdma_capable() const {
    return origin == Origin::allocated || (origin == Origin::mapped && physical->rdma_capable);
  }
  [[nodiscard]] bool allows(int accessor, Access wanted) const {
    return (access[accessor] & static_cast<int>(wanted)) == static_cast<int>(wanted);
  }
};

class AddressSpace {
 public:
  AddressSpace();

  /// Device addresses, on which the CPU faults. The lowest free ones are taken, so they are soon reused.
  Span reserve(std::size_t size, std::size_t alignment);
  void unreserve(Address start);
  /// The reservation around `address`, or an empty span.
  [[nodiscard]] Span reservation(Address address) const;
  [[nodiscard]] bool is_device_address(Address address) const { return arena_.contains(address); }

  /// Gives the range its buffer id and its initial access. Refuses overlap.
  Range& add(Window window, Origin origin, int gpu);
  /// Reserves device addresses for all of `storage`, which `remove` gives up again.
  Range& place(const std::shared_ptr<Storage>& storage, Origin origin, int gpu);
  void remove(const Range& range);

  [[nodiscard]] Range* find(Address address);
  [[nodiscard]] bool overlaps(Span span) const;
  /// Every range that has an address in `span`, in order.
  [[nodiscard]] std::vector<Range*> overlapping(Span span);
  /// The adjoining ranges that cover all of `span`; none if there is a hole. Only cuMem mappings adjoin.
  [[nodiscard]] std::vector<Range*> covering(Span span);
  [[nodiscard]] std::vector<Range*> all(Origin origin);

 private:
  Span arena_;
  std::map<Address, Span> reservations_;
  std::map<Address, Range> ranges_;
  std::uint64_t last_buffer_id_ = 0;
};

}  // namespace peerlane::sim
