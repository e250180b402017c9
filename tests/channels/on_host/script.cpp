#include "channels/script.cuh"

#include <vector>

#include "channels/kernel.hpp"
#include "sim/hooks.hpp"

namespace peerlane::test {
namespace {

/// Leads a device pointer to where the simulated driver keeps the bytes. That faults unless all are mapped.
template <class T>
void translate(sim::DeviceMemory& memory, T*& pointer, std::size_t bytes = sizeof(T)) {
  if (pointer != nullptr)
    pointer = reinterpret_cast<T*>(memory.writable(reinterpret_cast<std::uint64_t>(pointer), bytes));
}

void run_block(Script script, sim::DeviceMemory& memory) {
  DeviceChannel& channel = script.channel;
  translate(memory, channel.near, channel.near_bytes);
  translate(memory, channel.far, channel.far_bytes);
  translate(memory, channel.counters);
  translate(memory, channel.far_counters);
  translate(memory, channel.mailbox);
  for (DeviceSignal* signal : {&channel.posted, &script.signal}) {
    translate(memory, signal->value);
    translate(memory, signal->broken);
  }

  detail::HostBlock block(script.threads);
  std::vector<std::jthread> threads;
  threads.reserve(script.threads);
  for (unsigned rank = 0; rank < script.threads; ++rank) {
    threads.emplace_back([&, rank] {
      detail::this_block = &block;
      detail::this_rank = rank;
      follow(script);
    });
  }
}

}  // namespace

void launch_simulated(void* stream, const Script& script) {
  sim::launch(stream, [script](sim::DeviceMemory& memory) { run_block(script, memory); });
}

}  // namespace peerlane::test
