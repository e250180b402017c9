#pragma once

// What a test can ask of the simulated driver beyond the CUDA API. Needs neither cuda.h nor linking.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace peerlane::sim {

/// All figures are of the calling process.
struct Counters {
  bool initialised = false;  ///< cuInit has succeeded.

  // Totals, counted when the call is made.
  std::uint64_t kernel_launches = 0;  ///< Of peerlane's kernels. A captured launch counts once.
  std::uint64_t graph_launches = 0;
  std::uint64_t host_functions = 0;
  std::uint64_t engine_copies = 0;  ///< Every cuMemcpy variant, the test's own too.
  std::uint64_t injected_failures = 0;

  std::uint64_t last_grid_blocks = 0;
  std::uint64_t last_block_threads = 0;

  // What is alive now.
  std::uint64_t device_allocations = 0;  ///< From cuMemAlloc and cuMemAllocAsync.
  std::uint64_t ipc_mappings = 0;        ///< From cuIpcOpenMemHandle, however often each was opened.
  std::uint64_t cumem_mappings = 0;      ///< From cuMemMap, of created and imported memory alike.
  std::uint64_t cumem_handles = 0;
  std::uint64_t pinned_allocations = 0;
  std::uint64_t host_registrations = 0;
  std::uint64_t streams = 0;
  std::uint64_t events = 0;
  std::uint64_t graphs = 0;
  std::uint64_t graph_executables = 0;
  std::uint64_t user_objects = 0;     ///< Until their destructors have returned.
  std::uint64_t waiting_streams = 0;  ///< Those that stand at a cuStreamWaitValue64.
};

/// Device and pinned memory, as a kernel sees it. The bytes must lie in one allocation or mapping that allows
/// the access. Otherwise the GPU faults, by an exception that the kernel must let pass. Pointers last until
/// the kernel ends.
class DeviceMemory {
 public:
  virtual const std::byte* readable(std::uint64_t address, std::size_t bytes) = 0;
  virtual std::byte* writable(std::uint64_t address, std::size_t bytes) = 0;

 protected:
  ~DeviceMemory() = default;
};

using UserKernel = std::function<void(DeviceMemory&)>;

}  // namespace peerlane::sim

extern "C" {
[[gnu::visibility("default")]] void peerlane_sim_counters(peerlane::sim::Counters* counters);
[[gnu::visibility("default")]] void peerlane_sim_fail(const char* calls);
[[gnu::visibility("default")]] void peerlane_sim_fabric(bool available);
[[gnu::visibility("default")]] int peerlane_sim_launch(void* stream, const peerlane::sim::UserKernel* kernel,
                                                       const char* name);
}

namespace peerlane::sim {

/// Loads the driver, without initialising it. Null if there is none, or if it is the real one.
inline void* find_hook(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

/// True if libcuda.so.1 is the simulated driver. Otherwise the functions below throw.
inline bool present() { return find_hook("peerlane_sim_counters") != nullptr; }

template <class Function>
Function* hook(const char* name) {
  if (!present()) throw std::logic_error("the CUDA driver is not the simulated one");
  return reinterpret_cast<Function*>(find_hook(name));
}

inline Counters counters() {
  Counters counters;
  hook<decltype(peerlane_sim_counters)>("peerlane_sim_counters")(&counters);
  return counters;
}

/// Makes the named calls fail from now on, in place of those named before; "" ends all failures.
/// PEERLANE_SIM_FAIL, read by cuInit, does the same.
///
/// `calls` is a comma-separated list of exported symbols, each with an optional result in place of
/// CUDA_ERROR_UNKNOWN: "cuIpcOpenMemHandle_v2,cuMemAlloc_v2:2". The name "kernel" lets a launch succeed and
/// then fault on the GPU, which no later call in that process survives.
inline void fail(const char* calls) { hook<decltype(peerlane_sim_fail)>("peerlane_sim_fail")(calls); }

/// Whether this process can create and import fabric handles. At first it cannot, unless cuInit finds
/// PEERLANE_SIM_FABRIC=1.
inline void set_fabric(bool available) {
  hook<decltype(peerlane_sim_fabric)>("peerlane_sim_fabric")(available);
}

/// Queues a copy of `kernel` on `stream`, or captures it. It runs on the stream's thread, beside the work of
/// other streams, and may spin. Neither it nor the destructors of what it holds may call CUDA.
///
/// A kernel with a `name` is loaded lazily: the first launch of that name waits for every stream.
inline void launch(void* stream, const UserKernel& kernel, const char* name = nullptr) {
  const int result = hook<decltype(peerlane_sim_launch)>("peerlane_sim_launch")(stream, &kernel, name);
  if (result != 0) throw std::runtime_error("the launch failed with CUDA error " + std::to_string(result));
}

}  // namespace peerlane::sim
