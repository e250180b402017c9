#include "gpu.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <span>

#include "machine.hpp"

namespace peerlane::sim {

void corrupt(std::byte* data, std::size_t size, Access access) {
  // A PCIe read that nobody answers gives all ones.
  for (std::byte& byte : std::span(data, size))
    byte = access == Access::read ? std::byte{0xff} : byte ^ std::byte{0x10};
}

void Gpu::retain() {
  if (retains == 0) legacy_stream = Stream::start(*this, Stream::Kind::legacy);
  ++retains;
  machine().counters.contexts_ever |= 1U << home.index;
}

void Gpu::release() {
  require(retains > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (retains == 1) {
    const Markers work = outstanding();
    machine().progress.wait(machine().lock, [&] { return reached(work); });
  }
  if (--retains > 0) return;

  for (const auto& stream : streams) stream->close();
  legacy_stream.reset();
  thread_streams.clear();
  user_kernels.clear();
  peers.reset();
  for (Gpu& other : machine().gpus) other.peers.reset(home.index);
  machine().streams.erase_if([&](const auto& stream) { return &stream->gpu() == this; });
  machine().events.erase_if([&](const Event& event) { return event.gpu == this; });
  machine().modules.erase_if([&](const Module& module) { return module.gpu == this; });
  machine().functions.erase_if([&](const Function& function) { return function.gpu == this; });
  // Pools and cuMem mappings belong to the process, and stay.
  for (const Origin origin : {Origin::allocated, Origin::opened, Origin::pinned, Origin::registered}) {
    for (const Range* range : machine().memory.all(origin)) {
      if (range->gpu == ordinal) machine().memory.remove(*range);
    }
  }
}

bool Gpu::is_clogged() const {
  constexpr int hardware_queues = 16;
  return std::ranges::count_if(streams, &Stream::holds_work_back) >= hardware_queues;
}

Markers Gpu::outstanding() const {
  Markers markers;
  for (const auto& stream : streams) markers.push_back(stream->tail());
  return markers;
}

void Gpu::synchronise_implicitly(const char* call) const {
  const Markers work = outstanding();
  if (!machine().progress.wait_for(machine().lock, std::chrono::seconds(5), [&] { return reached(work); })) {
    std::fprintf(stderr, "simulated driver: %s is still waiting for all streams of GPU %d\n", call, ordinal);
  }
  wait_for(work);
}

bool Gpu::can_reach(const Home& memory) const { return machine().chassis.reaches(home.index, memory); }

// Peer access between contexts covers neither pools nor cuMem, nor what another context has opened.
bool Gpu::may_access(const Range& range, Access access) const {
  const auto enabled = [&] { return range.storage->home() == home || peers[range.storage->home().index]; };
  switch (range.origin) {
    case Origin::allocated:
      return enabled();
    case Origin::opened:
      return range.gpu == ordinal && enabled();
    case Origin::pooled:
      return range.gpu == ordinal || machine().gpu(range.gpu).pool_users[ordinal];
    default:
      return range.allows(ordinal, access);
  }
}

Reach Gpu::translate(Address address, std::size_t bytes, Access access) const {
  const std::scoped_lock locked(machine().lock);
  const Range* range = machine().memory.find(address);
  if (range == nullptr) {
    const bool on_device = machine().memory.is_device_address(address);
    fault_at(address, bytes, on_device ? "no device memory is mapped there" : "that is not pinned memory");
  }
  if (!range->contains(address, bytes)) fault_at(address, bytes, "the allocation ends before that");
  if (!may_access(*range, access)) fault_at(address, bytes, "this GPU was not given that access");

  Reach reach{static_cast<const Window&>(*range)};
  if (range->on_host()) return reach;
  const Home& memory = range->storage->home();
  reach.place = memory.host == home.host ? memory.index : other_machine;
  const auto suffers = [&](Faults::Kind kind) { return machine().faults.has(kind, home.index, reach.place); };
  machine().progress.wait(machine().lock, [&] { return !suffers(Faults::Kind::stall); });
  reach.corrupts =
      suffers(access == Access::read ? Faults::Kind::corrupt_reads : Faults::Kind::corrupt_writes);
  return reach;
}

void Gpu::count(Mover mover, Access access, int place, std::uint64_t bytes) const {
  const std::scoped_lock locked(machine().lock);
  Traffic& traffic = machine().traffic;
  Traffic::Table& read = mover == Mover::kernel ? traffic.kernel_read : traffic.engine_read;
  Traffic::Table& written = mover == Mover::kernel ? traffic.kernel_written : traffic.engine_written;
  (access == Access::read ? read : written)[home.index][place] += bytes;
}

void fault_at(Address address, std::size_t bytes, const char* reason, CUresult result) {
  std::fprintf(stderr, "simulated driver: the GPU faulted on %zu bytes at %#llx: %s\n", bytes, address,
               reason);
  throw Failure{result};
}

}  // namespace peerlane::sim
