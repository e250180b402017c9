#pragma once

#include <cstddef>

namespace peerlane::memory {

/// A few bytes of host memory from a pool. Unlike pinned memory it needs no driver, until a GPU is to read
/// it.
class Cell {
 public:
  static constexpr std::size_t size = 128;

  Cell();
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell();

  std::byte* data() const { return data_; }

  /// Lets every GPU reach it at the same address. Throws if the driver will not.
  void pin(int gpu) const;

 private:
  struct Pool;

  Pool& pool_;
  std::byte* data_ = nullptr;
};

}  // namespace peerlane::memory
