#pragma once

#include <string>
#include <variant>

#include "nccl/end.hpp"

namespace peerlane::test {

using Handle = std::array<std::byte, abi::handle_bytes>;

/// Plays NCCL's part: loads the plugin, and calls one of its tables.
class Caller {
 public:
  struct Device {
    std::string name;
    std::string pci_path;
    int pointers = 0;
    int mbit_per_s = 0;

    friend auto fields(Device& d) { return std::tie(d.name, d.pci_path, d.pointers, d.mbit_per_s); }
  };

  /// The process's one.
  static Caller& get();

  void init(int version);
  /// Also unloads the plugin.
  void finalize();

  /// Checks that every property is written, and nothing beyond them.
  std::vector<Device> devices() const;

  Handle listen(int device = 0);
  /// These add an end if they succeed.
  bool try_to_connect(Handle handle, int memory_type = abi::host_pointers);
  bool try_to_accept(int memory_type = abi::host_pointers);
  void close_listener();

  std::deque<End> ends;

 private:
  const abi::ConnectionCalls& calls() const;

  void* library_ = nullptr;
  std::variant<abi::Table10*, abi::Table11*, abi::Table12*> table_;
  void* session_ = nullptr;
  void* listener_ = nullptr;
};

}  // namespace peerlane::test
