#pragma once

// The bytes behind an allocation, at an address that the driver's user never sees unless it is host memory.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "chassis.hpp"
#include "descriptor.hpp"

namespace peerlane::sim {

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// Tells one memfd from every other, even after its descriptor's number is reused.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  static FileId of(int fd);
  bool operator==(const FileId&) const = default;
};

class Storage {
 public:
  /// A new memfd, whose size counts towards `gpu`'s memory while this process holds it.
  static std::shared_ptr<Storage> on_gpu(const Home& gpu, std::size_t size);
  static std::shared_ptr<Storage> on_host(std::size_t size);
  /// The storage behind a descriptor of `on_gpu`, in any process. Other descriptors are refused.
  static std::shared_ptr<Storage> imported(int fd);

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] int fd() const { return file_.get(); }
  /// Only of device memory.
  [[nodiscard]] const Home& home() const { return home_; }
  /// Never repeats in this process.
  [[nodiscard]] std::uint64_t id() const { return id_; }

 private:
  Storage(Descriptor file, std::size_t size, const Home& home);
  void scribble();

  Descriptor file_;
  std::size_t size_;
  Home home_;
  std::byte* data_;
  std::uint64_t id_;
  bool counted_ = false;
};

/// How much of `gpu_memory` this process has not allocated.
std::size_t free_memory(const Home& gpu);

}  // namespace peerlane::sim
