#pragma once

// Everything that the driver knows in this process, under one lock, and the gate that every call passes.

#include <array>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "address_space.hpp"
#include "capture.hpp"
#include "chassis.hpp"
#include "faults.hpp"
#include "gpu.hpp"
#include "gpudirect.hpp"
#include "graph.hpp"
#include "handles.hpp"
#include "hooks.hpp"
#include "stream.hpp"

namespace peerlane::sim {

struct Event {
  Gpu* gpu;
  Markers recorded;                            ///< Empty, and so complete, until it is first recorded.
  std::shared_ptr<Capture> capture = nullptr;  ///< Where it was last recorded, if not on a running stream.
  Capture::Frontier nodes = {};
};

struct Module {
  Gpu* gpu;
  std::map<std::string, CUfunction> loaded;
};

struct Function {
  Gpu* gpu;
  std::size_t words;  ///< The N of "peerlane_copy_<N>" or "peerlane_flexible_<N>".
  bool flexible;
};

struct Machine {
  std::mutex lock;
  std::condition_variable_any progress;  ///< Some stream has finished some work.

  Chassis chassis;
  Faults faults;
  std::vector<Gpu> gpus;  ///< The visible ones, by ordinal. It never changes once cuInit has succeeded.
  AddressSpace memory;
  Handles<CUstream, std::shared_ptr<Stream>> streams;
  Handles<CUevent, Event> events;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
  Handles<CUmemGenericAllocationHandle, std::shared_ptr<Physical>, CUDA_ERROR_INVALID_VALUE> physicals;
  Handles<CUgraph, Graph, CUDA_ERROR_INVALID_VALUE> graphs;
  Handles<CUgraphExec, Executable, CUDA_ERROR_INVALID_VALUE> executables;
  Handles<CUuserObject, UserReferences, CUDA_ERROR_INVALID_VALUE> user_objects;
  std::vector<std::shared_ptr<Capture>> captures;  ///< Those that have not ended.
  bool has_fabric = false;
  GpuDirect gpudirect;

  Counters counters;
  Traffic traffic;
  std::map<std::string, CUresult, std::less<>> failures;

  Gpu& gpu(CUdevice device);
  Gpu& gpu(const CUmemLocation& location);
  /// -1 if this process does not see it.
  [[nodiscard]] int ordinal_of(const Home& home) const;
  /// Resolves the default streams too, which need a current context.
  std::shared_ptr<Stream> stream(CUstream handle);

  void initialise();
  /// See `fail` in hooks.hpp.
  void set_failures(std::string_view calls);
  /// The result that `name` must fail with, counted, or success.
  CUresult injected_failure(std::string_view name);
};

Machine& machine();

/// Has no destructor, so that calls from static destructors still find it.
struct ThreadState {
  std::array<Gpu*, 64> contexts{};
  std::size_t depth = 0;
  bool may_call_cuda = true;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

ThreadState& this_thread();

/// While this lives, a CUDA call on this thread ends the process. A real driver might deadlock instead.
struct NoCudaCalls {
  NoCudaCalls() { this_thread().may_call_cuda = false; }
  NoCudaCalls(const NoCudaCalls&) = delete;
  NoCudaCalls& operator=(const NoCudaCalls&) = delete;
  ~NoCudaCalls() { this_thread().may_call_cuda = true; }
};

/// One at a time, since the real driver may have a single thread for them all. Call it without the lock.
void run_host_function(CUhostFn function, void* argument);

inline CUcontext context_of(Gpu& gpu) { return reinterpret_cast<CUcontext>(&gpu); }
Gpu& gpu_of(CUcontext context);

/// Its default pool, the only one there is here.
inline CUmemoryPool pool_of(Gpu& gpu) { return reinterpret_cast<CUmemoryPool>(&gpu.pool_users); }

/// Refuses unless this thread's current context exists and has not faulted.
Gpu& current_gpu();

enum class Needs { nothing, init, context };

/// Runs the body of the entry point `name` under the lock, if its needs are met and no failure is injected.
CUresult call(const char* name, Needs needs, const std::function<void()>& body);

}  // namespace peerlane::sim
