#include "transfer/relay.hpp"

#include "copier/gpu_copy.hpp"
#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::transfer {

std::optional<Relay> Relay::propose(Link& link, const peers::Peer& peer, int gpu) {
  std::optional<Relay> relay;
  wire::RelayBuffer proposal;
  std::string obstacle;
  try {
    const auto allocation =
        memory::allocate(route::thresholds::relay_chunk, Device::cuda(gpu), memory::Fill::none);
    proposal = {cuda::uuid_of(gpu), allocation->size, allocation->fd};
    relay = Relay(allocation->block, allocation->size, gpu);
  } catch (const Error& error) {
    obstacle = error.what();
  }
  link.send_first(proposal);
  const auto verdict = link.receive<wire::Verdict>();
  if (relay && !verdict.failure) return relay;
  if (relay) obstacle = "at the peer, " + os::printable(verdict.failure->message);
  os::log(LogLevel::warning,
          "a link to peer {} has no shared GPU buffer, so its bytes cross the host and a socket: {}",
          peer.name(), obstacle);
  return std::nullopt;
}

std::optional<Relay> Relay::accept(Link& link) {
  const auto proposal = link.receive_first<wire::RelayBuffer>();
  std::optional<Relay> relay;
  wire::Verdict verdict;
  try {
    if (proposal.size == 0) throw Error("no buffer was proposed");
    const std::optional<int> gpu = cuda::find_gpu_in_use(proposal.gpu);
    if (!gpu) throw Error("there is no CUDA context on the buffer's GPU");
    relay = Relay(memory::map_on_gpu(proposal.attached, proposal.size, *gpu), proposal.size, *gpu);
  } catch (const Error&) {
    verdict.failure = os::Failure::current();
  }
  link.send(verdict);
  return relay;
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
  copier::Operand buffer{{}, route::Residence::gpu, gpu_, other.use_sms};
  buffer.sequence.append(block_->address(), bytes);
  return buffer;
}

}  // namespace peerlane::transfer
