#include "channels/kernel.hpp"

#include <algorithm>
#include <atomic>

#include "cuda/gpu.hpp"
#include "sim/hooks.hpp"
#include "support/expect.hpp"

asm(".pushsection .rodata\n"
    ".balign 64\n"
    "script_image:\n"
    ".incbin \"" SCRIPT_FATBIN
    "\"\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char script_image[];

namespace peerlane::test {
namespace {

using cuda::check;
using cuda::driver;

cuda::FunctionHandle real_kernel() {
  static const cuda::FunctionHandle loaded = [] {
    const cuda::OnGpu on_gpu(0);
    cuda::ModuleHandle module = nullptr;
    cuda::FunctionHandle function = nullptr;
    int threads = 0;
    check(driver().cuModuleLoadData(&module, script_image), "loading the test's kernel");
    check(driver().cuModuleGetFunction(&function, module, "follow_script"), "loading the test's kernel");
    check(driver().cuFuncGetAttribute(&threads, 0, function), "loading the test's kernel");
    return function;
  }();
  return loaded;
}

void launch_real(void* stream, Script script) {
  const cuda::OnGpu on_gpu(0);
  void* argument = &script;
  check(driver().cuLaunchKernel(real_kernel(), 1, 1, 1, script.threads, 1, 1, 0,
                                static_cast<cuda::StreamHandle>(stream), &argument, nullptr),
        "launching the test's kernel");
}

}  // namespace

Kernel::Kernel() {
  if (sim::present()) return;
  // A first launch may also resize the stack of every thread, for which the GPU must be idle.
  launch(Script());
  finish();
}

unsigned Kernel::many_threads() { return sim::present() ? 5 : max_threads; }

void Kernel::launch(Script script) {
  report() = {};
  threads_ = script.threads;
  script.report = &report();
  script.channel.version += script.version_skew;
  script.signal.version += script.version_skew;
  sim::present() ? launch_simulated(stream_.get(), script) : launch_real(stream_.get(), script);
  if (!eventually([this] { return std::atomic_ref(report().started).load() != 0; }))
    throw std::runtime_error("the kernel did not start");
}

void Kernel::await_end() const {
  if (!stream_.finishes()) throw std::runtime_error("the kernel hangs");
}

unsigned long Kernel::finish() const {
  await_end();
  const std::span succeeded(report().succeeded, threads_);
  if (std::ranges::min(succeeded) != std::ranges::max(succeeded))
    throw std::runtime_error("the kernel's threads failed at different calls");
  return succeeded[0];
}

}  // namespace peerlane::test
