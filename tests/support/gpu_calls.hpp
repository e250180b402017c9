#pragma once

// Calls to the CUDA driver by name, so that the tests need neither its header nor the library's binding.

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>

#include "support/selected_gpu.hpp"

namespace peerlane::test::gpu {

inline void* symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

/// Arguments must have the widths of the driver's parameters. A device address is as wide as a pointer.
template <class... Args>
int try_call(const char* name, Args... args) {
  auto* function = reinterpret_cast<int (*)(Args...)>(symbol(name));
  if (function == nullptr) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return function(args...);
}

template <class... Args>
void call(const char* name, Args... args) {
  if (const int result = try_call(name, args...); result != 0) {
    throw std::runtime_error(std::string(name) + " failed with CUDA error " + std::to_string(result));
  }
}

/// Of the selected GPU.
inline void* primary_context() {
  static std::array<std::atomic<void*>, Select::most_gpus> contexts;
  std::atomic<void*>& context = contexts.at(Select::current());
  if (context != nullptr) return context;
  int device = 0;
  void* retained = nullptr;
  call("cuInit", 0U);
  call("cuDeviceGet", &device, Select::current());
  call("cuDevicePrimaryCtxRetain", &retained, device);
  return context = retained;
}

class InContext {
 public:
  InContext() { call("cuCtxPushCurrent_v2", primary_context()); }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() { try_call("cuCtxPopCurrent_v2", &popped_); }

 private:
  void* popped_ = nullptr;
};

template <class... Args>
void call_in_context(const char* name, Args... args) {
  const InContext current;
  call(name, args...);
}

/// Owns what the driver's function `create` makes.
template <class... Args>
std::shared_ptr<void> owned(const char* create, const char* destroy, Args... args) {
  void* handle = nullptr;
  call_in_context(create, &handle, args...);
  return {handle, [destroy, gpu = Select::current()](void* made) {
            const Select select(gpu);
            call_in_context(destroy, made);
          }};
}

}  // namespace peerlane::test::gpu
