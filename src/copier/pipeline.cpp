#include "copier/pipeline.hpp"

#include <array>

#include "copier/cpu_copy.hpp"
#include "copier/gpu_copy.hpp"
#include "copier/relay_buffers.hpp"
#include "copier/slices.hpp"
#include "memory/staging.hpp"
#include "route/thresholds.hpp"

namespace peerlane::copier {
namespace {

using memory::Staging;
using route::Residence;

std::span<std::byte> host_buffer() {
  struct alignas(4096) Buffer : std::array<std::byte, route::thresholds::packed_slice> {};
  thread_local const auto buffer = std::make_unique<Buffer>();
  return *buffer;
}

void pack_on_cpu(const Operand& src, layout::Range range, const Stop& stop, const SliceHandler& drain) {
  const Operand buffer = Operand::of(host_buffer(), Residence::pageable);
  const Slices slices(range, host_buffer(), 1);
  for (std::uint64_t i = 0; i < slices.count() && !stop(); ++i) {
    copy_on_cpu(buffer.sequence, src.sequence, slices.packing(i));
    if (!drain(slices.staged(i), slices.position(i))) return;
  }
}

void unpack_on_cpu(const Operand& dst, layout::Range range, const Stop& stop, const SliceHandler& fill) {
  const Operand buffer = Operand::of(host_buffer(), Residence::pageable);
  const Slices slices(range, host_buffer(), 1);
  for (std::uint64_t i = 0; i < slices.count() && !stop() && fill(slices.staged(i), slices.position(i));
       ++i) {
    copy_chunk_on_cpu(dst.sequence, buffer.sequence, slices.unpacking(i));
  }
}

void pack_on_gpu(const Operand& src, layout::Range range, const Stop& stop, const SliceHandler& drain,
                 const void* peer) {
  const auto staging = Staging::borrow({Staging::Use::sending, src.gpu, Residence::pinned, peer}, stop);
  if (!staging) return;
  const Operand buffer = Operand::of(staging->bytes(), Residence::pinned);
  const Slices slices(range, staging->bytes(), 2);
  GpuCopy copy(buffer, src);
  std::array<Ticket, 2> packed;
  for (std::uint64_t i = 0, queued = 0; i < slices.count() && !stop(); ++i) {
    for (; queued < std::min(i + 2, slices.count()); ++queued)
      packed[queued % 2] = copy.enqueue(slices.packing(queued));
    packed[i % 2].wait();
    if (!drain(slices.staged(i), slices.position(i))) return;
  }
}

void unpack_on_gpu(const Operand& dst, layout::Range range, const Stop& stop, const SliceHandler& fill,
                   const void* peer) {
  const auto staging = Staging::borrow({Staging::Use::receiving, dst.gpu, Residence::pinned, peer}, stop);
  if (!staging) return;
  const Operand buffer = Operand::of(staging->bytes(), Residence::pinned);
  const Slices slices(range, staging->bytes(), 2);
  GpuCopy copy(dst, buffer);
  std::array<Ticket, 2> unpacked;
  for (std::uint64_t i = 0; i < slices.count() && !stop(); ++i) {
    unpacked[i % 2].wait();
    if (!fill(slices.staged(i), slices.position(i))) break;
    unpacked[i % 2] = copy.enqueue(slices.unpacking(i));
  }
  for (Ticket& ticket : unpacked) ticket.wait();
}

/// `into` and `out_of` are the buffer, as each side's GPU sees it.
void forward(const Operand& dst, const Operand& out_of, const Operand& into, const Operand& src,
             const Slices& slices, const Stop& stop) {
  GpuCopy fill(into, src);
  GpuCopy drain(dst, out_of);
  Ticket filled = fill.enqueue(slices.packing(0));
  Ticket drained;
  for (std::uint64_t i = 0; i < slices.count() && !stop(); ++i) {
    filled.wait();
    drained.wait();
    drained = drain.enqueue(slices.unpacking(i));
    if (i + 1 < slices.count()) filled = fill.enqueue(slices.packing(i + 1));
  }
  drained.wait();
}

}  // namespace

void forward_slices(const Operand& dst, const Operand& src, layout::Range range, std::optional<int> relay,
                    const Stop& stop) {
  if (relay) {
    const std::shared_ptr<memory::Block> block = RelayBuffers::of(*relay).borrow(stop);
    if (!block) return;
    const std::span buffer(reinterpret_cast<std::byte*>(block->address()),
                           route::thresholds::third_gpu_buffer);
    const auto as_seen_by = [&](int gpu) {
      Operand operand = Operand::of(buffer, Residence::gpu);
      operand.gpu = gpu;
      operand.is_peer_memory = gpu != relay;
      return operand;
    };
    forward(dst, as_seen_by(dst.gpu), as_seen_by(src.gpu), src, Slices(range, buffer, 2), stop);
  } else if (const auto staging = Staging::borrow({Staging::Use::sending, src.gpu}, stop)) {
    const Operand buffer = Operand::of(staging->bytes(), Residence::pinned);
    forward(dst, buffer, buffer, src, Slices(range, staging->bytes(), 2), stop);
  }
}

void pack_slices(const Operand& src, layout::Range range, const Stop& stop, const SliceHandler& drain,
                 const void* peer) {
  src.on_gpu() ? pack_on_gpu(src, range, stop, drain, peer) : pack_on_cpu(src, range, stop, drain);
}

void unpack_slices(const Operand& dst, layout::Range range, const Stop& stop, const SliceHandler& fill,
                   const void* peer) {
  dst.on_gpu() ? unpack_on_gpu(dst, range, stop, fill, peer) : unpack_on_cpu(dst, range, stop, fill);
}

}  // namespace peerlane::copier
