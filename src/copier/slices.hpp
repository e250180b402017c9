#pragma once

#include <algorithm>
#include <span>

#include "copier/operand.hpp"

namespace peerlane::copier {

/// A range cut into slices, which take turns in the slots of a buffer.
class Slices {
 public:
  Slices(layout::Range range, std::span<std::byte> buffer, std::size_t slots)
      : range_(range), buffer_(buffer), slots_(slots), size_(buffer.size() / slots) {}

  std::uint64_t count() const { return (range_.bytes + size_ - 1) / size_; }
  std::uint64_t position(std::uint64_t slice) const { return range_.from + slice * size_; }
  std::span<std::byte> staged(std::uint64_t slice) const {
    return buffer_.subspan(slot(slice), bytes(slice));
  }
  Move packing(std::uint64_t slice) const { return {slot(slice), position(slice), bytes(slice)}; }
  Move unpacking(std::uint64_t slice) const { return {position(slice), slot(slice), bytes(slice)}; }

 private:
  std::uint64_t slot(std::uint64_t slice) const { return slice % slots_ * size_; }
  std::uint64_t bytes(std::uint64_t slice) const { return std::min(size_, range_.bytes - slice * size_); }

  layout::Range range_;
  std::span<std::byte> buffer_;
  std::size_t slots_;
  std::uint64_t size_;
};

}  // namespace peerlane::copier
