// The hook that runs a test's callable as a kernel.

#include <map>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

class CheckedMemory final : public DeviceMemory {
 public:
  explicit CheckedMemory(const Gpu& gpu) : gpu_(gpu) {}

  const std::byte* readable(std::uint64_t address, std::size_t bytes) override {
    return find(address, bytes, Access::read);
  }
  std::byte* writable(std::uint64_t address, std::size_t bytes) override {
    return find(address, bytes, Access::write);
  }

 private:
  std::byte* find(Address address, std::size_t bytes, Access access) {
    const Window window = gpu_.translate(address, bytes, access);
    kept_[window.data] = window.storage;
    return window.at(address);
  }

  const Gpu& gpu_;
  std::map<std::byte*, std::shared_ptr<Storage>> kept_;
};

}  // namespace

int peerlane_sim_launch(void* handle, const UserKernel* kernel, const char* name) {
  return call(__func__, Needs::init, [&] {
    const auto stream = machine().stream(static_cast<CUstream>(handle));
    Gpu& gpu = stream->gpu();
    if (name != nullptr && !gpu.user_kernels.contains(name)) {
      gpu.synchronise_implicitly("a kernel's first launch");
      gpu.user_kernels.insert(name);
    }
    stream->enqueue([&gpu, body = *kernel] {
      const NoCudaCalls forbidden;
      CheckedMemory memory(gpu);
      body(memory);
    });
  });
}
