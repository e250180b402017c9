// Streams, events, and host functions.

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
  if (event.capture) event.capture->refuse("a query of one of its events", CUDA_ERROR_CAPTURED_EVENT);
  return event.recorded;
}

Markers outstanding_on(CUstream handle) {
  const auto stream = machine().stream(handle);
  Capture::check_synchronisation(*stream);
  return stream->outstanding();
}

void wait_for_captured(const Stream& stream, const Event& event) {
  require(event.capture->status() != CU_STREAM_CAPTURE_STATUS_NONE);
  if (stream.kind() == Stream::Kind::legacy) {
    event.capture->refuse("the legacy stream's wait for it", CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (const auto own = Capture::of(stream); own && own != event.capture) {
    own->refuse("a wait for another capture", CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  event.capture->join(stream, event.nodes);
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
    if (const auto capture = Capture::of(*machine().streams[stream]))
      capture->invalidate("the end of a stream");
    machine().streams[stream]->close();
    machine().streams.erase(stream);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, Needs::init, [&] { require(reached(outstanding_on(stream)), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, Needs::init, [&] { wait_for(outstanding_on(stream)); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, Needs::init, [&] { pointee(context) = context_of(machine().stream(stream)->gpu()); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT);
    const auto stream = machine().stream(handle);
    if (machine().events[event].capture) return wait_for_captured(*stream, machine().events[event]);
    if (const auto capture = Capture::of(*stream)) {
      capture->refuse("a wait for an event from outside it", CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
    stream->enqueue(Operation{}, record_of(event));
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return call(__func__, Needs::context, [&] {
    require(function != nullptr);
    ++machine().counters.host_functions;
    machine().stream(stream)->enqueue([function, argument] { run_host_function(function, argument); });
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
    const auto capture = Capture::of(*stream);
    // The right side comes first, and may give up the lock.
    machine().events[event] = capture ? Event{&stream->gpu(), {}, capture, capture->frontier(*stream)}
                                      : Event{&stream->gpu(), {stream->enqueue(Operation{})}};
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, Needs::init, [&] { require(reached(record_of(event)), CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, Needs::init, [&] { wait_for(record_of(event)); });
}

}  // extern "C"
