#include "gpu.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "machine.hpp"

namespace peerlane::sim {

void Gpu::retain() {
  if (retains == 0) legacy_stream = Stream::start(*this, Stream::Kind::legacy);
  ++retains;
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

Window Gpu::translate(Address address, std::size_t bytes, Access access) const {
  const std::scoped_lock locked(machine().lock);
  const Range* range = machine().memory.find(address);
  if (range == nullptr) {
    const bool on_device = machine().memory.is_device_address(address);
    fault_at(address, bytes, on_device ? "no device memory is mapped there" : "that is not pinned memory");
  }
  if (!range->contains(address, bytes)) fault_at(address, bytes, "the allocation ends before that");
  if (!range->allows(ordinal, access)) fault_at(address, bytes, "this GPU was not given that access");
  return static_cast<const Window&>(*range);
}

void fault_at(Address address, std::size_t bytes, const char* reason, CUresult result) {
  std::fprintf(stderr, "simulated driver: the GPU faulted on %zu bytes at %#llx: %s\n", bytes, address,
               reason);
  throw Failure{result};
}

}  // namespace peerlane::sim
