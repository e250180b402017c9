#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bench/bare_sockets.hpp"
#include "bench/machine.hpp"
#include "bench/pool.hpp"

namespace peerlane::cli {

/// One side's part in a workload.
struct Assignment {
  Workload workload;
  /// Decides the shapes. A reversible workload may then be copied either way.
  Role role = Role::source;
  Place place;
  std::optional<Lane> lane;
  std::optional<int> threads;
  std::uint64_t seed = 0;
};

/// Everything that is done to one side between the timed calls. The far side may be in another process.
class Side {
 public:
  virtual ~Side() = default;

  virtual Machine describe(std::optional<Device> device) = 0;

  /// Makes a new context, and a pool that is filled and registered with it.
  virtual void prepare(const Assignment& assignment) = 0;
  /// Undoes `prepare`, and all that came after it.
  virtual void release() = 0;

  virtual void fill(std::uint64_t seed) = 0;
  virtual void verify(const Expected& expected) = 0;

  /// A writable token for some blocks of the pool, or for all of it if there are none.
  virtual std::string share(const BlockIds& blocks) = 0;

  virtual SocketOffer serve_bare_sockets(int count) = 0;
  virtual void keep_busy(bool busy) = 0;
};

}  // namespace peerlane::cli
