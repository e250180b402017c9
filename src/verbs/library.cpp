#include "verbs/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "os/failure.hpp"
#include "peerlane/error.hpp"

namespace peerlane::verbs {
namespace {

constexpr const char* library_name = "libibverbs.so.1";

template <class Function>
void bind(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(handle, name));
  if (function == nullptr)
    throw Unsupported(fmt::format("{} lacks {}; update rdma-core to 34 or later", library_name, name));
}

Library load() {
  // Never closed: its providers stay loaded.
  void* handle = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    throw Unsupported(fmt::format("{} cannot be loaded; install rdma-core", library_name));
  Library functions;
#define PEERLANE_BIND(name) bind(handle, #name, functions.name);
  PEERLANE_VERBS_FUNCTIONS(PEERLANE_BIND)
#undef PEERLANE_BIND

  // Before Linux 5.12, a fork could give the parent new pages under a registration.
  const auto fork_status =
      reinterpret_cast<decltype(&ibv_is_fork_initialized)>(::dlsym(handle, "ibv_is_fork_initialized"));
  if (fork_status == nullptr || fork_status() == IBV_FORK_DISABLED) {
    decltype(&ibv_fork_init) prepare_for_forks = nullptr;
    bind(handle, "ibv_fork_init", prepare_for_forks);
    prepare_for_forks();
  }
  return functions;
}

}  // namespace

const Library& library() {
  static const Library functions = load();
  return functions;
}

void check(int error, std::string_view doing) {
  if (error != 0) throw Error(fmt::format("{} failed: {}", doing, os::describe_errno(error)));
}

}  // namespace peerlane::verbs
