#pragma once

// A GPU together with its primary context, the only kind there is here. All members need the machine's
// lock, except where noted.

#include <bitset>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "address_space.hpp"
#include "stream.hpp"

namespace peerlane::sim {

/// Memory as one GPU reaches it.
struct Reach : Window {
  int place = host_memory;  ///< As `Traffic` names memory.
  bool corrupts = false;
};

/// What a path that corrupts makes of the bytes. A write and a read do not undo each other.
void corrupt(std::byte* data, std::size_t size, Access access);

struct Gpu {
  int ordinal = 0;
  Home home;
  std::bitset<max_gpus> peers;       ///< The indices of those to which this context has enabled access.
  std::bitset<max_gpus> pool_users;  ///< The ordinals of those that were given access to this GPU's pool.
  unsigned retains = 0;
  CUresult fault = CUDA_SUCCESS;  ///< Sticky: once set, nothing runs any more.

  std::vector<std::shared_ptr<Stream>> streams;  ///< All whose thread lives, destroyed ones too.
  std::shared_ptr<Stream> legacy_stream;
  std::map<std::thread::id, std::shared_ptr<Stream>> thread_streams;
  std::set<std::string> user_kernels;  ///< Those that are loaded.

  void retain();
  /// The last release destroys the context's streams, events, modules and memory.
  void release();

  void require_healthy() const { require(fault == CUDA_SUCCESS, fault); }

  /// True if waiting streams hold every hardware queue, so that no other stream can begin.
  [[nodiscard]] bool is_clogged() const;

  /// The ends of all streams.
  [[nodiscard]] Markers outstanding() const;

  /// For calls that wait for every stream without being asked to. Says so if that takes long, since the
  /// caller is then likely to be deadlocked.
  void synchronise_implicitly(const char* call) const;

  /// Whether the hardware has a path, enabled or not.
  [[nodiscard]] bool can_reach(const Home& memory) const;
  [[nodiscard]] bool may_access(const Range& range, Access access) const;

  /// The memory around `address` as running work sees it. Faults unless all `bytes` are in one range that
  /// allows the access, and waits while the path stalls. Takes the lock itself.
  [[nodiscard]] Reach translate(Address address, std::size_t bytes, Access access) const;

  /// Adds to the process's `Traffic`. Takes the lock itself.
  void count(Mover mover, Access access, int place, std::uint64_t bytes) const;
};

/// Reports a bad access by running work on stderr, and throws `result`.
[[noreturn]] void fault_at(Address address, std::size_t bytes, const char* reason,
                           CUresult result = CUDA_ERROR_ILLEGAL_ADDRESS);

}  // namespace peerlane::sim
