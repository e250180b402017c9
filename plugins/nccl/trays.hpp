#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "peerlane/context.hpp"

namespace peerlane::nccl {

/// Buffers that each hold a copy of one message until it has arrived. They are taken for the whole process.
class Trays {
 public:
  static constexpr std::int64_t tray_bytes = 512 << 10;

  struct Tray {
    std::byte* data;
    View view;
  };
  /// It goes back when the last holder lets go, which must be before the `Trays` end.
  using Loan = std::shared_ptr<const Tray>;

  explicit Trays(Context& context) : context_(context) {}

  /// Null if all are in use, or there is no memory for any.
  Loan lend();

 private:
  void stock();

  Context& context_;
  std::mutex mutex_;
  bool is_stocked_ = false;
  std::vector<Tray> all_;
  /// The latest to come back goes out first, so that only as many are ever touched as are needed at once.
  std::vector<const Tray*> free_;
};

}  // namespace peerlane::nccl
