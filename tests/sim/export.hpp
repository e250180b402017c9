#pragma once

// What is inside the 64 bytes of a legacy or a fabric handle: the name of the exporter's descriptor, which
// the importer opens through /proc.

#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "storage.hpp"

namespace peerlane::sim {

struct Export {
  enum class Kind : std::uint64_t { legacy = 0x6370692d6d6973, fabric = 0x6261662d6d6973 };
  static constexpr std::size_t handle_bytes = 64;

  static void write(void* handle, Kind kind, const Storage& storage);
  /// Refuses bytes that are not a handle of that kind.
  static Export read(const void* handle, Kind kind);
  /// Refuses if the exporter no longer holds the memory.
  [[nodiscard]] std::shared_ptr<Storage> open() const;

  Kind kind{};
  pid_t process = 0;
  int fd = -1;
  FileId file;
};

}  // namespace peerlane::sim
