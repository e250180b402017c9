#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bench/bare_sockets.hpp"
#include "bench/machine.hpp"
#include "bench/pool.hpp"
#include "bench/rail_use.hpp"
#include "network.hpp"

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
  /// Unset: as that side's environment says.
  std::optional<bool> encrypt{};
};

/// Everything that is done to one side between the timed calls. The far side may be in another process.
class Side {
 public:
  virtual ~Side() = default;

  virtual Machine describe(std::optional<Device> device) = 0;
  virtual Network describe_network() = 0;

  /// Makes a new context, and a pool that is filled and registered with it.
  virtual void prepare(const Assignment& assignment) = 0;
  /// Undoes `prepare`, and all that came after it.
  virtual void release() = 0;

  virtual void fill(std::uint64_t seed) = 0;
  virtual void verify(const Expected& expected) = 0;

  /// A writable token for some blocks of the pool, or for all of it if there are none.
  virtual std::string share(const BlockIds& blocks) = 0;

  /// Those of the prepared context.
  virtual RailTallies rails() = 0;

  /// One socket for each entry, on the interface that it names.
  virtual SocketOffer serve_bare_sockets(const std::vector<std::string>& interfaces) = 0;
  virtual void keep_busy(bool busy) = 0;
};

}  // namespace peerlane::cli
