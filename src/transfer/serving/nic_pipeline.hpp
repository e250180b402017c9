#pragma once

// Short runs over RDMA: the copier packs them into registered staging, the NIC writes that into the other
// end's in large slices, and the copier there unpacks it. With GPUDirect the staging is on the GPU.

#include "copier/pipeline.hpp"
#include "lanes/rdma/connection.hpp"
#include "memory/staging.hpp"
#include "wire/rdma_messages.hpp"

namespace peerlane::transfer {

/// Blocks until a condition holds, or throws.
using AwaitProgress = std::function<void(const lanes::rdma::Connection::Condition&)>;

/// Destroys a queue pair if its scope is left by an exception. Declare it after whatever keeps the memory
/// that the NIC is using.
class SeverOnFailure {
 public:
  explicit SeverOnFailure(lanes::rdma::Connection& connection) : connection_(connection) {}
  SeverOnFailure(const SeverOnFailure&) = delete;
  SeverOnFailure& operator=(const SeverOnFailure&) = delete;
  ~SeverOnFailure() {
    if (std::uncaught_exceptions() > exceptions_) connection_.sever();
  }

 private:
  lanes::rdma::Connection& connection_;
  int exceptions_ = std::uncaught_exceptions();
};

/// Where an operand is staged for a NIC.
struct StagingChoice {
  route::Residence residence = route::Residence::pageable;
  /// Why GPU memory is staged on the host, if it is.
  route::Obstacle against_gpudirect{};
};

/// It may make a trial, so the caller must hold no staging.
StagingChoice choose_staging(const copier::Operand& operand, const verbs::Port& port);

/// One end of one chunk.
class NicPipeline {
 public:
  using Flow = os::ByteStream::Flow;

  /// Nothing if `stop` says so while it waits for staging. Throws `Error` if the NIC cannot register that.
  static std::optional<NicPipeline> borrow(lanes::rdma::Connection& connection, Flow flow,
                                           const copier::Operand& operand, route::Residence residence,
                                           const void* peer, const copier::Stop& stop);

  /// For the sender to write into.
  wire::Room room() const { return {key_.address, key_.size, key_.far}; }

  // Once these return or throw, neither the NIC nor the GPU touches the staging or the operand.

  /// `far_room` is asked once the first slice is packed.
  void send(layout::Range range, const std::function<wire::Room()>& far_room,
            const AwaitProgress& await) const;
  /// `announce` lets the sender begin.
  void receive(layout::Range range, const std::function<void()>& announce, const AwaitProgress& await) const;

 private:
  NicPipeline(lanes::rdma::Connection& connection, const copier::Operand& operand, memory::Staging staging,
              route::Residence residence, const verbs::Key& key);

  lanes::rdma::Connection& connection_;
  const copier::Operand& operand_;
  memory::Staging staging_;
  copier::Operand buffer_;
  verbs::Key key_;
};

}  // namespace peerlane::transfer
