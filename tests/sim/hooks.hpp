#pragma once

// What a test can ask of the simulated driver beyond the CUDA API. Needs neither cuda.h nor linking.
// GPUs are named by their index in the machine, whatever CUDA_VISIBLE_DEVICES says.

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

#include "traffic.hpp"

namespace peerlane::sim {

/// All figures are of the calling process.
struct Counters {
  bool initialised = false;  ///< cuInit has succeeded.

  // Totals, counted when the call is made.
  std::uint64_t kernel_launches = 0;  ///< Of peerlane's kernels. A captured launch counts once.
  std::uint64_t kernel_blocks = 0;    ///< Of those launches.
  std::uint64_t graph_launches = 0;
  std::uint64_t host_functions = 0;
  std::uint64_t engine_copies = 0;  ///< Every cuMemcpy variant, the test's own too.
  std::uint64_t injected_failures = 0;
  std::uint64_t rdma_flushes = 0;  ///< By cuFlushGPUDirectRDMAWrites.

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

  // A bit for each GPU.
  std::uint64_t contexts = 0;
  std::uint64_t contexts_ever = 0;
  std::array<std::uint64_t, max_gpus> peer_access{};  ///< What each GPU's context has enabled.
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
[[gnu::visibility("default")]] void peerlane_sim_take_traffic(peerlane::sim::Traffic* traffic);
[[gnu::visibility("default")]] void peerlane_sim_faults(const char* faults);
[[gnu::visibility("default")]] void peerlane_sim_fabric(bool available);
[[gnu::visibility("default")]] void peerlane_sim_gpudirect(const char* mode);
[[gnu::visibility("default")]] void peerlane_sim_rdma_ordering(const char* ordering);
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

/// What has moved since the last call.
inline Traffic take_traffic() {
  Traffic traffic;
  hook<decltype(peerlane_sim_take_traffic)>("peerlane_sim_take_traffic")(&traffic);
  return traffic;
}

/// Breaks the hardware for this process, in place of earlier faults; "" mends it, and stalled work goes on.
/// PEERLANE_SIM_FAULTS, read by cuInit and by nvmlInit, does the same. `faults` is a comma-separated list:
///
///   corrupt:0-1       The driver claims peer access, and what either reads from or writes to the other is
///   wrong. corrupt_reads:0-1, corrupt_writes:0-1 stall:0-1         Work of either that touches the other's
///   memory never ends. stall:0>1         Any of those, but only where GPU 0 does the work. GPU 9,
///   `other_machine`, is any elsewhere.
///
/// These show only in NVML, and only from the variable:
///
///   dead_link:0.3     NVLink 3 of GPU 0 is down.
///   link_errors:0.3   It has counted errors.
///   narrow:0          GPU 0's PCIe link has 4 of its 16 lanes.
inline void set_faults(const char* faults) {
  hook<decltype(peerlane_sim_faults)>("peerlane_sim_faults")(faults);
}

/// Makes the named calls fail from now on, in place of those named before; "" ends all failures.
/// PEERLANE_SIM_FAIL, read by cuInit, does the same.
///
/// `calls` is a comma-separated list of exported symbols, each with an optional result in place of
/// CUDA_ERROR_UNKNOWN: "cuIpcOpenMemHandle_v2,cuMemAlloc_v2:2". The name "kernel" lets a launch succeed and
/// then fault on the GPU, which no later call in that process survives.
inline void fail(const char* calls) { hook<decltype(peerlane_sim_fail)>("peerlane_sim_fail")(calls); }

/// Whether this process can create and import fabric handles. At first it cannot, unless cuInit finds
/// PEERLANE_SIM_FABRIC=1, or the machine is of an NVLink domain and the variable is not 0.
inline void set_fabric(bool available) {
  hook<decltype(peerlane_sim_fabric)>("peerlane_sim_fabric")(available);
}

/// How the simulated NICs may register GPU memory from now on. PEERLANE_SIM_GPUDIRECT, read by cuInit, does
/// the same.
///
///   dmabuf        By ibv_reg_dmabuf_mr alone. The default.
///   peermem       By ibv_reg_mr alone.
///   none          Not at all, although the GPU's attributes claim both.
///   unsupported   Not at all, and the attributes say so.
///   corrupt       In both ways, and what the NIC then reads or writes there is wrong.
inline void set_gpudirect(const char* mode) {
  hook<decltype(peerlane_sim_gpudirect)>("peerlane_sim_gpudirect")(mode);
}

/// When a GPU sees what a NIC writes to memory registered from now on. PEERLANE_SIM_RDMA_ORDERING, read by
/// cuInit, does the same.
///
///   none    After cuFlushGPUDirectRDMAWrites, or once the region or the queue pair is gone. The default.
///   owner   At once.
inline void set_rdma_ordering(const char* ordering) {
  hook<decltype(peerlane_sim_rdma_ordering)>("peerlane_sim_rdma_ordering")(ordering);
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
