#pragma once

// What a test can ask of the simulated driver beyond the CUDA API. Needs neither cuda.h nor linking.

#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>

namespace peerlane::sim {

/// All figures are of the calling process.
struct Counters {
  bool initialised = false;  ///< cuInit has succeeded.

  // Totals, counted when the call is made.
  std::uint64_t kernel_launches = 0;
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
};

}  // namespace peerlane::sim

extern "C" {
[[gnu::visibility("default")]] void peerlane_sim_counters(peerlane::sim::Counters* counters);
[[gnu::visibility("default")]] void peerlane_sim_fail(const char* calls);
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

}  // namespace peerlane::sim
