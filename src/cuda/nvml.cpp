#include "cuda/nvml.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "peerlane/error.hpp"

namespace peerlane::cuda::nvml {
namespace {

constexpr const char* library_name = "libnvidia-ml.so.1";

template <class... Parameters>
void bind(void* library, const char* name, Result (*&function)(Parameters...)) {
  function = reinterpret_cast<Result (*)(Parameters...)>(::dlsym(library, name));
  if (function == nullptr) function = [](Parameters...) { return function_not_found; };
}

}  // namespace

Library::Library() {
  // Never closed: the application may be using it too, and it has threads of its own.
  void* library = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Unsupported(fmt::format("{} cannot be loaded", library_name));
#define PEERLANE_BIND(name, ...) bind(library, #name, name);
  PEERLANE_NVML_FUNCTIONS(PEERLANE_BIND)
#undef PEERLANE_BIND
  error_string_ = reinterpret_cast<decltype(error_string_)>(::dlsym(library, "nvmlErrorString"));
  if (const Result result = nvmlInit_v2(); result != success) {
    throw Unsupported("NVML does not start: " + describe(result));
  }
}

Library::~Library() { nvmlShutdown(); }

std::string Library::describe(Result result) const {
  const char* words = error_string_ != nullptr ? error_string_(result) : nullptr;
  return words != nullptr ? words : fmt::format("NVML error {}", result);
}

}  // namespace peerlane::cuda::nvml
