// Peer access: between contexts, and to the memory of pools.

#include <span>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

bool can_access(const Gpu& gpu, const Gpu& peer) { return &gpu != &peer && gpu.can_reach(peer.home); }

Gpu& live_peer(CUcontext context) {
  Gpu& peer = gpu_of(context);
  require(peer.retains > 0 && &peer != &current_gpu(), CUDA_ERROR_INVALID_CONTEXT);
  return peer;
}

int attribute_value(CUdevice_P2PAttribute attribute, const Gpu& gpu, const Gpu& peer) {
  const bool nvlink = machine().chassis.joined_by_nvlink(gpu.home.index, peer.home.index);
  switch (attribute) {
    case CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK:
      return nvlink ? 0 : 1;
    case CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED:
    case CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED:
      return can_access(gpu, peer) ? 1 : 0;
    case CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED:
      return nvlink ? 1 : 0;
    default:
      throw Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

Gpu& owner_of(CUmemoryPool pool) {
  for (Gpu& gpu : machine().gpus) {
    if (pool_of(gpu) == pool) return gpu;
  }
  throw Failure{CUDA_ERROR_INVALID_VALUE};
}

}  // namespace

extern "C" {

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call(__func__, Needs::init,
              [&] { pointee(can) = can_access(machine().gpu(device), machine().gpu(peer)) ? 1 : 0; });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
  return call(__func__, Needs::init, [&] {
    require(from != to, CUDA_ERROR_INVALID_DEVICE);
    pointee(value) = attribute_value(attribute, machine().gpu(from), machine().gpu(to));
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags == 0);
    Gpu& gpu = current_gpu();
    const Gpu& peer = live_peer(context);
    require(can_access(gpu, peer), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(!gpu.peers[peer.home.index], CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    gpu.peers.set(peer.home.index);
  });
}

// Nothing says that it waits, so work that is still queued faults.
CUresult cuCtxDisablePeerAccess(CUcontext context) {
  return call(__func__, Needs::context, [&] {
    const int peer = live_peer(context).home.index;
    require(current_gpu().peers[peer], CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    current_gpu().peers.reset(peer);
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return call(__func__, Needs::init, [&] { pointee(pool) = pool_of(machine().gpu(device)); });
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* grants, std::size_t count) {
  return call(__func__, Needs::init, [&] {
    require(grants != nullptr && count > 0);
    Gpu& owner = owner_of(pool);
    auto users = owner.pool_users;
    for (const CUmemAccessDesc& grant : std::span(grants, count)) {
      const Gpu& user = machine().gpu(grant.location);
      const bool granted = grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      require(granted || grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
      require(granted ? user.can_reach(owner.home) : &user != &owner, CUDA_ERROR_INVALID_DEVICE);
      users[user.ordinal] = granted;
    }
    owner.pool_users = users;
  });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
  return call(__func__, Needs::init, [&] {
    const Gpu& owner = owner_of(pool);
    const Gpu& user = machine().gpu(pointee(location));
    const bool granted = &user == &owner || owner.pool_users[user.ordinal];
    pointee(flags) = granted ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  });
}

}  // extern "C"
