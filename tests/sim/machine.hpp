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

#include "address_space.hpp"
#include "gpu.hpp"
#include "handles.hpp"
#include "hooks.hpp"
#include "stream.hpp"

namespace peerlane::sim {

struct Event {
  Gpu* gpu;
  Markers recorded;  ///< Empty, and so complete, until it is first recorded.
};

struct Module {
  Gpu* gpu;
  std::map<std::string, CUfunction> loaded;
};

struct Function {
  Gpu* gpu;
  std::size_t words;  ///< The N of "peerlane_copy_<N>".
};

/// Memory from cuMemCreate, or imported.
struct Physical {
  std::shared_ptr<Storage> storage;
  bool exportable;
};

struct Machine {
  Machine();

  std::mutex lock;
  std::condition_variable_any progress;  ///< Some stream has finished some work.

  std::array<Gpu, gpu_count> gpus;
  AddressSpace memory;
  Handles<CUstream, std::shared_ptr<Stream>> streams;
  Handles<CUevent, Event> events;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
  Handles<CUmemGenericAllocationHandle, Physical, CUDA_ERROR_INVALID_VALUE> physicals;

  Counters counters;
  std::map<std::string, CUresult, std::less<>> failures;

  Gpu& gpu(CUdevice device);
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
  bool in_host_function = false;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

ThreadState& this_thread();

/// Refuses unless this thread's current context exists and has not faulted.
Gpu& current_gpu();

enum class Needs { nothing, init, context };

/// Runs the body of the entry point `name` under the lock, if its needs are met and no failure is injected.
CUresult call(const char* name, Needs needs, const std::function<void()>& body);

}  // namespace peerlane::sim
