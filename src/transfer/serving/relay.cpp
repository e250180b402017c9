#include "transfer/serving/relay.hpp"

#include "copier/gpu_copy.hpp"
#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::transfer {

Relay::Attempt Relay::propose(Link& link, std::optional<int> gpu) {
  Attempt attempt;
  wire::RelayBuffer proposal;
  try {
    if (!gpu) throw Error("there is no CUDA context on the buffer's GPU");
    const auto allocation =
        memory::allocate(route::thresholds::relay_chunk, Device::cuda(*gpu), memory::Fill::none);
    proposal = {cuda::uuid_of(*gpu), allocation->size, allocation->fd};
    attempt.relay = Relay(allocation->block, allocation->size, *gpu, false);
  } catch (const Error& error) {
    attempt.obstacle = error.what();
  }
  link.send_first(proposal);
  const auto verdict = link.receive<wire::Verdict>();
  if (!attempt.relay || !verdict.failure) return attempt;
  return {std::nullopt, "at the peer, " + verdict.failure->message};
}

Relay::Attempt Relay::accept(Link& link, const wire::RelayBuffer& proposal, std::optional<int> user) {
  Attempt attempt;
  wire::Verdict verdict;
  try {
    if (proposal.size == 0) throw Error("the peer has no GPU buffer to offer");
    const std::optional<int> gpu = user ? user : cuda::find_gpu_in_use(proposal.gpu);
    if (!gpu) throw Error("there is no CUDA context on the buffer's GPU");
    attempt.relay = Relay(memory::map_on_gpu(proposal.attached, proposal.size, *gpu), proposal.size, *gpu,
                          user.has_value());
  } catch (const Error& error) {
    attempt.obstacle = error.what();
    attempt.is_unreachable = memory::is_unreachable(error);
    verdict.failure = os::Failure::current();
  }
  link.send(verdict);
  return attempt;
}

void Relay::pack(const copier::Operand& src, layout::Range range) const {
  if (range.bytes == 0) return;
  const copier::Operand buffer = buffer_for(src, range.bytes);
  copier::GpuCopy(buffer, src).enqueue({0, range.from, range.bytes}).wait();
}

void Relay::unpack(const copier::Operand& dst, layout::Range range) const {
  if (range.bytes == 0) return;
  const copier::Operand buffer = buffer_for(dst, range.bytes);
  copier::GpuCopy(dst, buffer).enqueue({range.from, 0, range.bytes}).wait();
}

copier::Operand Relay::buffer_for(const copier::Operand& other, std::uint64_t bytes) const {
  if (!other.is_reached_by(gpu_) || bytes > size_)
    throw Error("a chunk does not suit the GPU buffer of its link");
  copier::Operand buffer{{}, route::Residence::gpu, gpu_, other.sms, is_peer_memory_};
  buffer.sequence.append(block_->address(), bytes);
  return buffer;
}

}  // namespace peerlane::transfer
