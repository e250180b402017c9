#include "export.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "api.hpp"

namespace peerlane::sim {

static_assert(sizeof(Export) <= Export::handle_bytes);
static_assert(sizeof(CUipcMemHandle) == Export::handle_bytes);
static_assert(sizeof(CUmemFabricHandle) == Export::handle_bytes);

void Export::write(void* handle, Kind kind, const Storage& storage) {
  require(handle != nullptr);
  const Export exported{kind, getpid(), storage.fd(), FileId::of(storage.fd())};
  std::memset(handle, 0, handle_bytes);
  std::memcpy(handle, &exported, sizeof(exported));
}

Export Export::read(const void* handle, Kind kind) {
  require(handle != nullptr);
  Export exported;
  std::memcpy(&exported, handle, sizeof(exported));
  require(exported.kind == kind);
  return exported;
}

std::shared_ptr<Storage> Export::open() const {
  // O_PATH opens nothing yet: if the memory was freed, that number may belong to any other file by now.
  const std::string path = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(fd);
  const Descriptor found(::open(path.c_str(), O_PATH | O_CLOEXEC));
  require(found.get() >= 0 && FileId::of(found.get()) == file, CUDA_ERROR_INVALID_HANDLE);
  const Descriptor opened(
      ::open(("/proc/self/fd/" + std::to_string(found.get())).c_str(), O_RDWR | O_CLOEXEC));
  require(opened.get() >= 0, CUDA_ERROR_MAP_FAILED);
  return Storage::imported(opened.get());
}

}  // namespace peerlane::sim
