#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "os/fd.hpp"
#include "verbs/handles.hpp"

namespace peerlane::verbs {

/// What a NIC may do with memory. It may always read it for this side.
enum class Access : std::uint8_t { near_read, near_write, far_read, far_write };

/// Registered memory, as work requests name it.
struct Key {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t near = 0;
  std::uint32_t far = 0;

  bool covers(std::uint64_t at) const { return at - address < size; }
};

class Registration {
 public:
  /// With a `dma_buf`, that is the memory and the address only names it. Throws `std::system_error`.
  Registration(ibv_pd* domain, std::uint64_t address, std::uint64_t size, Access access,
               const os::Fd* dma_buf = nullptr);

  /// The same for host memory. Throws `Error`, with the cause and the cure.
  static Registration of_host(ibv_pd* domain, std::uint64_t address, std::uint64_t size, Access access);

  const Key& key() const { return key_; }

 private:
  Handle<ibv_mr> region_;
  Key key_;
};

/// One device's registrations. Each belongs to whoever keeps its memory alive, and goes when that one says
/// so. New memory at an old address therefore never meets an old registration.
class RegistrationCache {
 public:
  using Owner = std::uint64_t;
  /// Of memory that is never freed.
  static constexpr Owner forever = 0;

  /// `make` may take long, and holds up only those who want the same.
  Key find_or(Owner owner, std::uint64_t address, std::uint64_t size, Access access,
              const std::function<Registration()>& make);
  /// None of its keys may be in use.
  void forget(Owner owner);

 private:
  struct Entry {
    std::mutex making;
    std::optional<Registration> registration;
  };

  std::mutex mutex_;
  std::map<Owner, std::map<std::tuple<std::uint64_t, std::uint64_t, Access>, Entry>> entries_;
};

}  // namespace peerlane::verbs
