#pragma once

#include <map>
#include <mutex>

#include "copier/operand.hpp"
#include "lanes/rdma/connection.hpp"
#include "sync/work.hpp"

namespace peerlane::transfer {

/// Copies between two GPUs of this machine that go out through one NIC and in through another, around the
/// link between the CPU sockets.
class NicDetours {
 public:
  /// The RDMA devices, out and in.
  using Nics = std::pair<std::string, std::string>;

  explicit NicDetours(const Options& resolved);

  /// Why it cannot be done; empty if it has been seen to work. It blocks for the trials.
  std::string obstacle(int src_gpu, int dst_gpu, const Nics& nics);

  /// Blocks. If the NICs fail, the bytes go through the host, as a fallback.
  void copy(const copier::Operand& dst, const copier::Operand& src, layout::Range range, const Nics& nics,
            sync::Work& work);

 private:
  using Loop = std::array<std::shared_ptr<lanes::rdma::Connection>, 2>;

  struct Pool {
    std::vector<Loop> idle;
    std::string trouble;
    os::Deadline rests_until{};
  };

  Loop take(const Nics& nics);
  void keep(const Nics& nics, Loop loop);
  void move(const Loop& loop, const copier::Operand& dst, const copier::Operand& src, layout::Range range,
            sync::Work& work) const;

  const bool is_allowed_;
  const verbs::Wishes wishes_;
  const os::Duration patience_;
  std::mutex mutex_;
  std::map<Nics, Pool> pools_;
};

}  // namespace peerlane::transfer
