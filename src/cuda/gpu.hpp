#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "cuda/driver.hpp"

namespace peerlane::cuda {

constexpr int max_gpus = 64;

/// Throws `Unsupported`, with the cause, unless this build can use that GPU here.
void require_gpu(int gpu);

/// The driver's `CUdevice`.
int handle_of(int gpu);

/// Created if need be, and retained for the life of the process, as the CUDA runtime does.
ContextHandle primary_context(int gpu);

/// Whether the application or peerlane has created it.
bool has_context(int gpu);

Uuid uuid_of(int gpu);

enum class Attribute : int {
  pci_bus = 33,
  pci_device = 34,
  pci_domain = 50,
  uses_host_page_tables = 100,
  gpudirect_with_cumem = 110,
  gpudirect = 116,
  flush_options = 117,
  writes_ordering = 118,
  dma_buf = 124,
};

/// 0 if the driver does not know it.
int attribute(int gpu, Attribute which);

/// As on Grace, whose GPUs also use the host's page tables, by which this tells.
bool has_nvlink_to_host(int gpu);

/// This process's number for a GPU, if it sees that GPU. Nothing before it has initialised CUDA.
std::optional<int> find_gpu(const Uuid& uuid);

/// The same, if it also has a context on it. Creates none.
std::optional<int> find_gpu_in_use(const Uuid& uuid);

/// Some GPU on which this process has a context.
std::optional<int> any_gpu_in_use();

/// The GPU whose primary context that is.
std::optional<int> gpu_with_context(ContextHandle context);

/// Makes a GPU's primary context current for a scope, creating it if need be. That is enough for asking about
/// a stream and for queueing on it, which no other stream's capture forbids. All else needs `OnGpu`.
class InContext {
 public:
  explicit InContext(int gpu);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  bool has_pushed_ = false;
  std::atomic<int>* cohort_;
};

/// The same, and it keeps our calls from invalidating a graph capture that the application is making.
class OnGpu {
 public:
  explicit OnGpu(int gpu);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  InContext in_context_;
  int capture_mode_ = 2;  // Relaxed, until exchanged for the thread's own.
};

/// True if one of those scopes has been open since before the previous call. It is for one thread, and makes
/// no driver call.
bool is_call_overdue(int gpu);

/// For destructors. Does nothing if the driver has shut down, which has released everything anyway.
template <class Release>
void release_on(int gpu, Release&& release) noexcept {
  try {
    const OnGpu on_gpu(gpu);
    release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// What the driver knows of the allocation around an address. All zero for ordinary host memory.
struct PointerFacts {
  bool is_gpu = false;
  bool is_pinned = false;  ///< And a GPU reaches it at the same address.
  bool is_managed = false;
  bool has_legacy_handle = false;
  int gpu = 0;
  std::uint64_t buffer_id = 0;  ///< Never repeats in a process, though addresses do.
  Address start = 0;
  std::uint64_t size = 0;
};

PointerFacts inspect(Address address);

/// Just `PointerFacts::buffer_id`, for less.
std::uint64_t buffer_id(Address address);

}  // namespace peerlane::cuda
