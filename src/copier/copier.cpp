#include "copier/copier.hpp"

#include "copier/cpu_copy.hpp"
#include "copier/gpu_copy.hpp"
#include "copier/pipeline.hpp"
#include "route/thresholds.hpp"

namespace peerlane::copier {
namespace {

using route::Residence;

void copy_staged(const Operand& dst, const Operand& src, layout::Range range, const Stop& stop) {
  if (dst.on_gpu() && src.on_gpu()) return forward_slices(dst, src, range, std::nullopt, stop);
  if (!src.on_gpu()) {
    return unpack_slices(dst, range, stop, [&](std::span<std::byte> slice, std::uint64_t position) {
      copy_chunk_on_cpu(Operand::of(slice, Residence::pinned).sequence, src.sequence,
                        {0, position, slice.size()});
      return true;
    });
  }
  pack_slices(src, range, stop, [&](std::span<std::byte> slice, std::uint64_t position) {
    copy_chunk_on_cpu(dst.sequence, Operand::of(slice, Residence::pinned).sequence,
                      {position, 0, slice.size()});
    return true;
  });
}

}  // namespace

void Copier::prepare(int gpu) { GpuStation::of(gpu); }

void Copier::start(const Operand& dst, const Operand& src, layout::Range range,
                   const sync::SharedWork& work) {
  if (range.bytes == 0) return;
  if (!dst.on_gpu() && !src.on_gpu()) return start_on_cpu(dst, src, range, work);
  direct_gpu(dst, src) ? start_on_gpu(dst, src, range, work) : start_staged(dst, src, range, work);
}

void Copier::start_relayed(const Operand& dst, const Operand& src, int relay, layout::Range range,
                           const sync::SharedWork& work) {
  if (range.bytes == 0) return;
  sync::spread(threads_, work, range, route::thresholds::pipeline_chunk,
               [&dst, &src, relay, &running = *work](layout::Range chunk) {
                 forward_slices(dst, src, chunk, relay, [&] { return running.should_stop(); });
               });
}

void Copier::start_on_cpu(const Operand& dst, const Operand& src, layout::Range range,
                          const sync::SharedWork& work) {
  if (range.bytes <= route::thresholds::inline_copy)
    return copy_on_cpu(dst.sequence, src.sequence, {range.from, range.from, range.bytes});
  sync::spread(threads_, work, range, route::thresholds::cpu_chunk, [&dst, &src](layout::Range chunk) {
    copy_chunk_on_cpu(dst.sequence, src.sequence, {chunk.from, chunk.from, chunk.bytes});
  });
}

void Copier::start_on_gpu(const Operand& dst, const Operand& src, layout::Range range,
                          const sync::SharedWork& work) {
  struct InFlight {
    InFlight(sync::SharedWork held, const Operand& dst, const Operand& src)
        : work(std::move(held)), copy(dst, src) {}

    sync::SharedWork work;  // First, so that it is let go last.
    GpuCopy copy;
    Ticket ticket;
  };
  const auto flight = std::make_shared<InFlight>(work, dst, src);
  flight->ticket = flight->copy.enqueue({range.from, range.from, range.bytes});
  watcher_.watch([ticket = &flight->ticket] { return ticket->is_reached(); },
                 [flight] {
                   if (flight->ticket.failure()) flight->work->fail(*flight->ticket.failure());
                   if (auto failure = flight->copy.take_failure()) flight->work->fail(std::move(*failure));
                 });
}

void Copier::start_staged(const Operand& dst, const Operand& src, layout::Range range,
                          const sync::SharedWork& work) {
  sync::spread(threads_, work, range, route::thresholds::pipeline_chunk,
               [&dst, &src, &running = *work](layout::Range chunk) {
                 copy_staged(dst, src, chunk, [&] { return running.should_stop(); });
               });
}

}  // namespace peerlane::copier
