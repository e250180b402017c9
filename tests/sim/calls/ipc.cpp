// Legacy IPC handles.

#include <unistd.h>

#include "export.hpp"
#include "machine.hpp"

using namespace peerlane::sim;

namespace {

Address open_counted(const Export& exported, Gpu& gpu) {
  for (Range* range : machine().memory.all(Origin::opened)) {
    if (range->gpu == gpu.ordinal && FileId::of(range->storage->fd()) == exported.file) {
      ++range->opens;
      return range->start;
    }
  }
  // The memory's GPU need not be visible here. Access to it is enabled as if the user had asked.
  const auto storage = exported.open();
  const Home& home = storage->home();
  require(home.host == gpu.home.host, CUDA_ERROR_INVALID_HANDLE);
  require(gpu.can_reach(home), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  if (home != gpu.home) gpu.peers.set(home.index);
  return machine().memory.place(storage, Origin::opened, gpu.ordinal).start;
}

Range& opened_at(Address start) {
  Range* range = machine().memory.find(start);
  require(range != nullptr && range->start == start && range->origin == Origin::opened);
  require(range->gpu == current_gpu().ordinal, CUDA_ERROR_INVALID_CONTEXT);
  return *range;
}

}  // namespace

extern "C" {

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call(__func__, Needs::context, [&] {
    const Range* range = machine().memory.find(address);
    require(range != nullptr && range->origin == Origin::allocated);
    Export::write(handle, Export::Kind::legacy, *range->storage);
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    const Export exported = Export::read(&handle, Export::Kind::legacy);
    require(address != nullptr && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    require(exported.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    *address = open_counted(exported, current_gpu());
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
