// Streams, events, and work that only signals.

#include <atomic>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

constexpr int least_priority = 0;
constexpr int greatest_priority = -5;

void create_stream(CUstream* handle, unsigned flags) {
  require(handle != nullptr && (flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING));
  const auto kind = flags == CU_STREAM_NON_BLOCKING ? Stream::Kind::non_blocking : Stream::Kind::blocking;
  *handle = machine().streams.add(Stream::start(current_gpu(), kind));
}

/// The event's latest record. A copy, since waiting gives up the lock.
Markers record_of(CUevent handle) {
  const Event& event = machine().events[handle];
  event.gpu->require_healthy();
  return event.recorded;
}

}  // namespace

extern "C" {

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, Needs::context, [&] {
    if (least != nullptr) *least = least_priority;
    if (greatest != nullptr) *greatest = greatest_priority;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, Needs::context, [&] { create_stream(stream, flags); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return call(__func__, Needs::context, [&] { create_stream(stream, flags); });
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  return call(__func__, Needs::init, [&] {
    machine().streams[stream]->close();
    machine().streams.erase(stream);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, Needs::init,
              [&] { require(reached(machine().stream(stream)->outstanding()), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, Needs::init, [&] { wait_for(machine().stream(stream)->outstanding()); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, Needs::init, [&] {
    machine().stream(stream);
    pointee(status) = CU_STREAM_CAPTURE_STATUS_NONE;  // There is no call that begins a capture.
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT);
    machine().stream(stream)->enqueue({}, record_of(event));
  });
}

CUresult cuStreamWriteValue64_v2(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER && address % sizeof(value) == 0);
    require(!machine().memory.covering({address, sizeof(value)}).empty());
    const auto stream = machine().stream(handle);
    stream->enqueue([&gpu = stream->gpu(), address, value] {
      const Window window = gpu.translate(address, sizeof(value), Access::write);
      std::atomic_ref(*reinterpret_cast<cuuint64_t*>(window.at(address)))
          .store(value, std::memory_order_release);
    });
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return call(__func__, Needs::context, [&] {
    require(function != nullptr);
    const auto stream = machine().stream(handle);
    stream->enqueue([&gpu = stream->gpu(), function, argument] {
      // The real driver may run the host functions of all streams on one thread.
      const std::scoped_lock turn(gpu.host_function_turn);
      this_thread().in_host_function = true;
      function(argument);
      this_thread().in_host_function = false;
    });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require((flags & CU_EVENT_INTERPROCESS) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(event != nullptr && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    *event = machine().events.add({&current_gpu(), {}});
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return call(__func__, Needs::init, [&] { machine().events.erase(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call(__func__, Needs::context, [&] {
    const auto stream = machine().stream(handle);
    require(machine().events[event].gpu == &stream->gpu(), CUDA_ERROR_INVALID_HANDLE);
    const Marker marker = stream->enqueue({});
    machine().events[event].recorded = {marker};
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, Needs::init, [&] { require(reached(record_of(event)), CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, Needs::init, [&] { wait_for(record_of(event)); });
}

}  // extern "C"
