#include "cuda/driver.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <atomic>

#include "peerlane/error.hpp"

namespace peerlane::cuda {
namespace {

constexpr const char* library_name = "libcuda.so.1";

std::atomic<bool> known_in_use;

template <class Function>
void bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) {
    throw Unsupported(
        fmt::format("the NVIDIA driver lacks {}; update it to one for CUDA 12.1 or later", name));
  }
}

std::string name_of(const Driver& functions, Result result) {
  const char* name = nullptr;
  return functions.cuGetErrorName(result, &name) == success ? name : fmt::format("CUDA error {}", result);
}

Driver load() {
  // Never closed: the driver cannot be unloaded safely.
  void* library = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Unsupported(
        fmt::format("GPU memory needs the NVIDIA driver, and {} cannot be loaded", library_name));
  }
  Driver functions;
#define PEERLANE_BIND(name, ...) bind(library, #name, functions.name);
  PEERLANE_CUDA_FUNCTIONS(PEERLANE_BIND)
#undef PEERLANE_BIND
  if (const Result result = functions.cuInit(0); result != success) {
    throw Unsupported("the NVIDIA driver does not start: " + name_of(functions, result));
  }
  known_in_use = true;
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load();
  return functions;
}

bool driver_in_use() {
  if (known_in_use) return true;
  void* library = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const auto count_devices =
      reinterpret_cast<decltype(Driver::cuDeviceGetCount)>(::dlsym(library, "cuDeviceGetCount"));
  int count = 0;
  const bool initialised = count_devices != nullptr && count_devices(&count) == success;
  ::dlclose(library);
  return initialised;
}

std::string name_of(Result result) { return name_of(driver(), result); }

void check(Result result, const char* doing) {
  if (result != success) throw Error(fmt::format("{} failed: {}", doing, name_of(result)));
}

}  // namespace peerlane::cuda
