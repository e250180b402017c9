// Initialisation, devices and contexts.

#include <cstdio>
#include <utility>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

Gpu& gpu_of(CUcontext context) {
  for (Gpu& gpu : machine().gpus) {
    if (context_of(gpu) == context) return gpu;
  }
  throw Failure{CUDA_ERROR_INVALID_CONTEXT};
}

void push(Gpu& gpu) {
  ThreadState& thread = this_thread();
  require(thread.depth < thread.contexts.size(), CUDA_ERROR_OUT_OF_MEMORY);
  thread.contexts[thread.depth++] = &gpu;
}

CUcontext top() {
  const ThreadState& thread = this_thread();
  return thread.depth > 0 ? context_of(*thread.contexts[thread.depth - 1]) : nullptr;
}

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 132;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:  // Even where cuMemCreate refuses them.
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
      return 0;
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};  // Rather than an invented figure.
  }
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
  return call(__func__, Needs::nothing, [&] {
    require(flags == 0);
    machine().initialise();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, Needs::nothing, [&] { pointee(version) = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::init, [&] { pointee(count) = gpu_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, Needs::init, [&] { pointee(device) = machine().gpu(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return call(__func__, Needs::init, [&] {
    require(capacity > 0);
    std::snprintf(&pointee(name), capacity, "Simulated GPU %d", machine().gpu(device).ordinal);
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call(__func__, Needs::init, [&] {
    CUuuid value{"simulated-gpu"};
    value.bytes[sizeof(value.bytes) - 1] = static_cast<char>(machine().gpu(device).ordinal);
    pointee(uuid) = value;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, Needs::init, [&] {
    machine().gpu(device);
    pointee(value) = attribute_value(attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, Needs::init, [&] {
    Gpu& gpu = machine().gpu(device);
    pointee(context) = context_of(gpu);
    gpu.retain();
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return call(__func__, Needs::init, [&] { machine().gpu(device).release(); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, Needs::init, [&] {
    pointee(active) = machine().gpu(device).retains > 0 ? 1 : 0;
    pointee(flags) = 0;
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return call(__func__, Needs::init, [&] { push(gpu_of(context)); });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return call(__func__, Needs::init, [&] {
    require(top() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    if (context != nullptr) *context = top();
    --this_thread().depth;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, Needs::init, [&] {
    Gpu* gpu = context != nullptr ? &gpu_of(context) : nullptr;
    if (top() != nullptr) --this_thread().depth;
    if (gpu != nullptr) push(*gpu);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, Needs::init, [&] { pointee(context) = top(); });
}

CUresult cuCtxSynchronize() {
  return call(__func__, Needs::context, [] {
    Capture::check_synchronisation(current_gpu());
    wait_for(current_gpu().outstanding());
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, Needs::init, [&] {
    require(pointee(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
    std::swap(*mode, this_thread().capture_mode);
  });
}

}  // extern "C"
