#pragma once

#include <span>

#include "network.hpp"

namespace peerlane::nccl {

/// Where a sender may put messages before their receives are posted. NCCL keeps only eight small steps in
/// flight, so without it the sender would spend much of its time waiting to hear that a step is free.
class Spool {
 public:
  explicit Spool(Network& network);
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  Id share() const { return share_; }
  std::size_t size() const { return size_; }

  /// Throws `Error` unless it has those bytes.
  std::string_view read(std::uint64_t offset, std::uint64_t bytes) const;

 private:
  Network& network_;
  const Id share_;
  const std::size_t size_;
  /// The share holds it too, for as long as the sender may write.
  const std::shared_ptr<char[]> memory_;
};

}  // namespace peerlane::nccl
