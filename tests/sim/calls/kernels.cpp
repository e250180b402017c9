// Modules and launches. The only kernel is peerlane's own, whose body runs on the stream's thread.

#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "copier/kernel_body.hpp"
#include "host_warp.hpp"
#include "machine.hpp"

using namespace peerlane::sim;
namespace kernel = peerlane::copier::kernel;

namespace {

constexpr std::uint32_t fatbin_magic = 0xba55ed50;
constexpr std::size_t fatbin_alignment = 8;
constexpr unsigned max_dynamic_shared_bytes = (48U << 10) - kernel::warp_lanes * sizeof(kernel::Pieces);

std::size_t words_of_kernel(const std::string& name) {
#define PEERLANE_SIM_MATCH(words) \
  if (name == "peerlane_copy_" #words) return words;
  PEERLANE_KERNEL_SIZES(PEERLANE_SIM_MATCH)
  throw Failure{CUDA_ERROR_NOT_FOUND};
}

/// A launch's argument, copied when the launch is made.
struct Argument {
  Argument(const void* launch, std::size_t count) : words(count) {
    std::memcpy(&job, launch, sizeof(job));
    const auto* first_word = static_cast<const std::byte*>(launch) + offsetof(kernel::Launch<1>, words);
    std::memcpy(words.data(), first_word, count * sizeof(kernel::Word));
  }

  kernel::Job job{};
  std::vector<kernel::Word> words;
};

// Warps have no order on a GPU. Running them last to first exposes a launch that counts on the obvious one.
void run_grid(const Gpu& gpu, const Argument& argument, kernel::Word warps) {
  HostWarp warp(gpu);
  for (kernel::Word index = warps; index-- > 0;) {
    kernel::Pieces pieces;
    std::memset(&pieces, 0xa5, sizeof(pieces));  // Shared memory starts as garbage.
    kernel::copy_tiles(warp, pieces, argument.job, argument.words.data(), index, warps);
  }
}

int attribute_value(CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kernel::max_block_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return kernel::max_block_threads / kernel::warp_lanes * sizeof(kernel::Pieces);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return (64 << 10) / kernel::max_block_threads;  // The most that the launch bounds allow.
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, Needs::context, [&] {
    require(module != nullptr && image != nullptr);
    require(reinterpret_cast<Address>(image) % fatbin_alignment == 0, CUDA_ERROR_INVALID_IMAGE);
    require(std::memcmp(image, &fatbin_magic, sizeof(fatbin_magic)) == 0, CUDA_ERROR_INVALID_IMAGE);
    *module = machine().modules.add({&current_gpu(), {}});
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, Needs::context, [&] {
    require(function != nullptr && name != nullptr);
    Gpu* gpu = machine().modules[handle].gpu;
    const std::size_t words = words_of_kernel(name);
    if (!machine().modules[handle].loaded.contains(name)) {
      gpu->synchronise_implicitly("loading a kernel");
      machine().modules[handle].loaded.emplace(name, machine().functions.add({gpu, words}));
    }
    *function = machine().modules[handle].loaded.at(name);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call(__func__, Needs::context, [&] {
    require(machine().functions[function].gpu == &current_gpu(), CUDA_ERROR_INVALID_HANDLE);
    pointee(value) = attribute_value(attribute);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** parameters, void** extra) {
  return call(__func__, Needs::context, [&] {
    const Function function = machine().functions[handle];
    const auto stream = machine().stream(stream_handle);
    require(function.gpu == &stream->gpu(), CUDA_ERROR_INVALID_HANDLE);
    require(extra == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    require(pointee(parameters) != nullptr && shared_bytes <= max_dynamic_shared_bytes);
    require(blocks > 0 && blocks <= std::numeric_limits<int>::max());
    require(threads > 0 && threads <= kernel::max_block_threads);
    // A GPU would accept other shapes, and the kernel would then copy wrongly.
    require(threads % kernel::warp_lanes == 0 && grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1);

    Counters& counters = machine().counters;
    ++counters.kernel_launches;
    counters.last_grid_blocks = blocks;
    counters.last_block_threads = threads;
    stream->enqueue([gpu = function.gpu, argument = Argument(parameters[0], function.words),
                     warps = kernel::Word{blocks} * (threads / kernel::warp_lanes),
                     injected = machine().injected_failure("kernel")] {
      require(injected == CUDA_SUCCESS, injected);
      run_grid(*gpu, argument, warps);
    });
  });
}

}  // extern "C"
