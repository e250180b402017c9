#include "cuda/gpu.hpp"

#include <fmt/core.h>

#include <atomic>

#include "cuda/image.hpp"
#include "peerlane/device.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cuda {
namespace {

std::array<std::atomic<ContextHandle>, max_gpus> retained_contexts;

/// Counts the open `InContext` scopes in two cohorts, so that one which stays shows among many which pass.
struct Callers {
  std::atomic<unsigned> joining = 0;
  std::array<std::atomic<int>, 2> cohorts{};
};
std::array<Callers, max_gpus> callers;

int visible_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting the GPUs");
  return std::min(count, max_gpus);
}

template <class Wanted>
std::optional<int> first_gpu(Wanted&& wanted) {
  if (kernel_image() == nullptr || !driver_in_use()) return std::nullopt;
  for (int gpu = 0, count = visible_gpus(); gpu < count; ++gpu) {
    if (wanted(gpu)) return gpu;
  }
  return std::nullopt;
}

template <class Wanted>
std::optional<int> first_gpu_in_use(Wanted&& wanted) {
  return first_gpu([&](int gpu) { return has_context(gpu) && wanted(gpu); });
}

}  // namespace

void require_gpu(int gpu) {
  if (kernel_image() == nullptr) {
    throw Unsupported(
        "this peerlane is a host-only build; for GPU memory, build it again with nvcc on the PATH");
  }
  if (const int count = visible_gpus(); gpu < 0 || gpu >= count) {
    throw Unsupported(fmt::format("there is no cuda:{}; this process sees {} GPU(s)", gpu, count));
  }
}

int handle_of(int gpu) {
  int device = 0;
  check(driver().cuDeviceGet(&device, gpu), "finding a GPU");
  return device;
}

ContextHandle primary_context(int gpu) {
  if (gpu >= 0 && gpu < max_gpus && retained_contexts[gpu] != nullptr) return retained_contexts[gpu];
  require_gpu(gpu);
  ContextHandle context = nullptr;
  check(driver().cuDevicePrimaryCtxRetain(&context, handle_of(gpu)), "creating a CUDA context");
  return retained_contexts[gpu] = context;
}

int attribute(int gpu, Attribute which) {
  int value = 0;
  return driver().cuDeviceGetAttribute(&value, static_cast<int>(which), handle_of(gpu)) == success ? value
                                                                                                   : 0;
}

bool has_nvlink_to_host(int gpu) { return attribute(gpu, Attribute::uses_host_page_tables) != 0; }

bool has_context(int gpu) {
  unsigned flags = 0;
  int active = 0;
  if (gpu >= 0 && gpu < max_gpus && retained_contexts[gpu] != nullptr) return true;
  int device = 0;
  return driver().cuDeviceGet(&device, gpu) == success &&
         driver().cuDevicePrimaryCtxGetState(device, &flags, &active) == success && active != 0;
}

Uuid uuid_of(int gpu) {
  Uuid uuid{};
  check(driver().cuDeviceGetUuid_v2(&uuid, handle_of(gpu)), "reading a GPU's UUID");
  return uuid;
}

std::optional<int> find_gpu(const Uuid& uuid) {
  return first_gpu([&](int gpu) { return uuid_of(gpu) == uuid; });
}

std::optional<int> find_gpu_in_use(const Uuid& uuid) {
  return first_gpu_in_use([&](int gpu) { return uuid_of(gpu) == uuid; });
}

std::optional<int> any_gpu_in_use() {
  return first_gpu_in_use([](int) { return true; });
}

std::optional<int> gpu_with_context(ContextHandle context) {
  const auto* known =
      std::ranges::find(retained_contexts, context, [](const auto& kept) { return kept.load(); });
  if (context != nullptr && known != retained_contexts.end()) return known - retained_contexts.begin();
  return first_gpu_in_use([&](int gpu) { return primary_context(gpu) == context; });
}

InContext::InContext(int gpu) {
  ContextHandle context = primary_context(gpu);
  ContextHandle current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "selecting a GPU");
  has_pushed_ = current != context;
  if (has_pushed_) check(driver().cuCtxPushCurrent_v2(context), "selecting a GPU");
  cohort_ = &callers[gpu].cohorts[callers[gpu].joining];
  ++*cohort_;
}

InContext::~InContext() {
  --*cohort_;
  ContextHandle popped = nullptr;
  if (has_pushed_) driver().cuCtxPopCurrent_v2(&popped);
}

OnGpu::OnGpu(int gpu) : in_context_(gpu) { driver().cuThreadExchangeStreamCaptureMode(&capture_mode_); }

OnGpu::~OnGpu() { driver().cuThreadExchangeStreamCaptureMode(&capture_mode_); }

bool is_call_overdue(int gpu) {
  const unsigned older = 1 - callers[gpu].joining;
  if (callers[gpu].cohorts[older] > 0) return true;
  callers[gpu].joining = older;
  return false;
}

PointerFacts inspect(Address address) {
  constexpr unsigned host_memory = 1;
  constexpr unsigned device_memory = 2;
  using enum PointerAttribute;
  constexpr std::array attributes{memory_type,    device_pointer,        buffer_id,   is_managed,
                                  device_ordinal, is_legacy_ipc_capable, range_start, range_size};
  PointerFacts facts;
  unsigned type = 0;
  unsigned managed = 0;
  unsigned legacy = 0;
  Address on_device = 0;
  std::array<void*, attributes.size()> values{&type,      &on_device, &facts.buffer_id, &managed,
                                              &facts.gpu, &legacy,    &facts.start,     &facts.size};
  if (driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address) !=
      success) {
    return {};
  }
  facts.is_gpu = type == device_memory || managed != 0;
  facts.is_pinned = !facts.is_gpu && type == host_memory && on_device == address;
  facts.is_managed = managed != 0;
  facts.has_legacy_handle = legacy != 0;
  return facts;
}

std::uint64_t buffer_id(Address address) {
  const auto attribute = PointerAttribute::buffer_id;
  std::uint64_t id = 0;
  void* value = &id;
  driver().cuPointerGetAttributes(1, &attribute, &value, address);
  return id;
}

}  // namespace peerlane::cuda

int peerlane::gpu_count() {
  try {
    return cuda::kernel_image() == nullptr ? 0 : cuda::visible_gpus();
  } catch (const Unsupported&) {
    return 0;
  }
}
