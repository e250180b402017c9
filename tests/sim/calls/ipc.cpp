// Legacy IPC handles. A handle names the exporter's descriptor, which the importer opens through /proc.

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

struct Export {
  static constexpr std::uint64_t expected_magic = 0x6370692d6d6973;

  std::uint64_t magic = expected_magic;
  pid_t process = 0;
  int fd = -1;
  FileId file;
};
static_assert(sizeof(Export) <= sizeof(CUipcMemHandle));

std::shared_ptr<Storage> open_storage(const Export& exported) {
  // O_PATH opens nothing yet: if the memory was freed, that number may belong to any other file by now.
  const std::string path = "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.fd);
  const Descriptor found(open(path.c_str(), O_PATH | O_CLOEXEC));
  require(found.get() >= 0 && FileId::of(found.get()) == exported.file, CUDA_ERROR_INVALID_HANDLE);
  const Descriptor file(open(("/proc/self/fd/" + std::to_string(found.get())).c_str(), O_RDWR | O_CLOEXEC));
  require(file.get() >= 0, CUDA_ERROR_MAP_FAILED);
  return Storage::imported(file.get());
}

Address open_counted(const Export& exported, int gpu) {
  for (Range* range : machine().memory.all(Origin::opened)) {
    if (range->gpu == gpu && FileId::of(range->storage->fd()) == exported.file) {
      ++range->opens;
      return range->start;
    }
  }
  return machine().memory.place(open_storage(exported), Origin::opened, gpu).start;
}

Range& opened_at(Address start) {
  Range* range = machine().memory.find(start);
  require(range != nullptr && range->start == start && range->origin == Origin::opened);
  return *range;
}

}  // namespace

extern "C" {

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    const Range* range = machine().memory.find(address);
    require(range != nullptr && range->origin == Origin::allocated);
    const int fd = range->storage->fd();
    const Export exported{.process = getpid(), .fd = fd, .file = FileId::of(fd)};
    pointee(handle) = {};
    std::memcpy(handle->reserved, &exported, sizeof(exported));
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    Export exported;
    std::memcpy(&exported, handle.reserved, sizeof(exported));
    require(address != nullptr && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    require(exported.magic == Export::expected_magic);
    require(exported.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    *address = open_counted(exported, current_gpu().ordinal);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    if (opened_at(address).opens == 1) current_gpu().synchronise_implicitly("cuIpcCloseMemHandle");
    Range& range = opened_at(address);
    if (--range.opens == 0) machine().memory.remove(range);
  });
}

}  // extern "C"
