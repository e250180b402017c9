#include "machine.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <system_error>

namespace peerlane::sim {
namespace {

// The result of every call once the driver is gone for good. Read before the lock, which a fork may leave
// held.
std::atomic<CUresult> gone = CUDA_SUCCESS;

}  // namespace

Gpu& Machine::gpu(CUdevice device) {
  require(device >= 0 && device < std::ssize(gpus), CUDA_ERROR_INVALID_DEVICE);
  return gpus[device];
}

Gpu& Machine::gpu(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return gpu(location.id);
}

int Machine::ordinal_of(const Home& home) const {
  const auto found = std::ranges::find(gpus, home, &Gpu::home);
  return found != gpus.end() ? found->ordinal : -1;
}

std::shared_ptr<Stream> Machine::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return current_gpu().legacy_stream;
  if (handle == CU_STREAM_PER_THREAD) {
    auto& own = current_gpu().thread_streams[std::this_thread::get_id()];
    if (!own) own = Stream::start(current_gpu(), Stream::Kind::blocking);
    return own;
  }
  streams[handle]->gpu().require_healthy();
  return streams[handle];
}

void Machine::initialise() {
  if (counters.initialised) return;
  chassis = Chassis::from_environment();
  if (chassis.clique != 0) has_fabric = true;
  if (const char* list = std::getenv("PEERLANE_SIM_FAULTS")) faults = Faults(list);
  if (const char* calls = std::getenv("PEERLANE_SIM_FAIL")) set_failures(calls);
  if (const char* fabric = std::getenv("PEERLANE_SIM_FABRIC")) has_fabric = std::string_view(fabric) == "1";
  if (const char* mode = std::getenv("PEERLANE_SIM_GPUDIRECT")) gpudirect.set_mode(mode);
  if (const char* ordering = std::getenv("PEERLANE_SIM_RDMA_ORDERING")) gpudirect.set_ordering(ordering);
  const CUresult injected = injected_failure("cuInit");
  require(injected == CUDA_SUCCESS, injected);
  const std::vector<int> visible = chassis.visible(std::getenv("CUDA_VISIBLE_DEVICES"));
  require(!visible.empty(), CUDA_ERROR_NO_DEVICE);
  require(std::set(visible.begin(), visible.end()).size() == visible.size(), CUDA_ERROR_INVALID_DEVICE);
  gpus.resize(visible.size());
  for (int ordinal = 0; ordinal < std::ssize(gpus); ++ordinal) {
    gpus[ordinal].ordinal = ordinal;
    gpus[ordinal].home = chassis.home(visible[ordinal]);
  }

  pthread_atfork(nullptr, nullptr, [] { gone = CUDA_ERROR_NOT_INITIALIZED; });
  std::atexit([] { gone = CUDA_ERROR_DEINITIALIZED; });
  counters.initialised = true;
}

void Machine::set_failures(std::string_view calls) {
  failures.clear();
  for (const std::string& entry : split(calls, ',')) {
    const std::size_t colon = entry.find(':');
    failures[entry.substr(0, colon)] = colon == std::string::npos
                                           ? CUDA_ERROR_UNKNOWN
                                           : static_cast<CUresult>(std::stoi(entry.substr(colon + 1)));
  }
}

CUresult Machine::injected_failure(std::string_view name) {
  const auto found = failures.find(name);
  if (found == failures.end()) return CUDA_SUCCESS;
  ++counters.injected_failures;
  return found->second;
}

Machine& machine() {
  static auto* const instance = new Machine;  // Never destroyed: streams run until the process ends.
  return *instance;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void run_host_function(CUhostFn function, void* argument) {
  static auto* const turn = new std::mutex;
  const std::scoped_lock my_turn(*turn);
  if (gone != CUDA_SUCCESS) return;
  const NoCudaCalls forbidden;
  function(argument);
}

Gpu& gpu_of(CUcontext context) {
  for (Gpu& gpu : machine().gpus) {
    if (context_of(gpu) == context) return gpu;
  }
  throw Failure{CUDA_ERROR_INVALID_CONTEXT};
}

Gpu& current_gpu() {
  const ThreadState& thread = this_thread();
  require(thread.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  Gpu& gpu = *thread.contexts[thread.depth - 1];
  require(gpu.retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  gpu.require_healthy();
  return gpu;
}

CUresult call(const char* name, Needs needs, const std::function<void()>& body) {
  if (gone != CUDA_SUCCESS) return gone;
  if (!this_thread().may_call_cuda) {
    std::fprintf(stderr, "simulated driver: %s was called from a host function, a destructor or a kernel\n",
                 name);
    std::abort();
  }
  const std::scoped_lock locked(machine().lock);
  try {
    if (needs != Needs::nothing) require(machine().counters.initialised, CUDA_ERROR_NOT_INITIALIZED);
    if (needs == Needs::context) current_gpu();
    Capture::check_unsafe_call(name);
    const CUresult injected = machine().injected_failure(name);
    if (injected == CUDA_SUCCESS) body();
    return injected;
  } catch (const Failure& failure) {
    return failure.result;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::system_error&) {
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
}

}  // namespace peerlane::sim

using namespace peerlane::sim;

void peerlane_sim_counters(Counters* counters) {
  const std::scoped_lock locked(machine().lock);
  const auto count = [](Origin origin) { return machine().memory.all(origin).size(); };
  *counters = machine().counters;
  counters->device_allocations = count(Origin::allocated) + count(Origin::pooled);
  counters->ipc_mappings = count(Origin::opened);
  counters->cumem_mappings = count(Origin::mapped);
  counters->cumem_handles = machine().physicals.size();
  counters->pinned_allocations = count(Origin::pinned);
  counters->host_registrations = count(Origin::registered);
  counters->streams = machine().streams.size();
  counters->events = machine().events.size();
  counters->graphs = machine().graphs.size();
  counters->graph_executables = machine().executables.size();
  for (const Gpu& gpu : machine().gpus) {
    counters->waiting_streams += std::ranges::count_if(gpu.streams, &Stream::is_waiting_for_value);
    if (gpu.retains > 0) counters->contexts |= 1U << gpu.home.index;
    counters->peer_access.at(gpu.home.index) = gpu.peers.to_ulong();
  }
}

void peerlane_sim_take_traffic(Traffic* traffic) {
  const std::scoped_lock locked(machine().lock);
  *traffic = std::exchange(machine().traffic, {});
}

void peerlane_sim_faults(const char* faults) {
  const std::scoped_lock locked(machine().lock);
  machine().faults = Faults(faults);
  machine().progress.notify_all();
}

void peerlane_sim_fail(const char* calls) {
  const std::scoped_lock locked(machine().lock);
  machine().set_failures(calls);
}

void peerlane_sim_fabric(bool available) {
  const std::scoped_lock locked(machine().lock);
  machine().has_fabric = available;
}
