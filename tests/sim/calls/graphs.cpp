// Stream capture, graphs and user objects.

#include <climits>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

/// The capture that a query about the stream describes, or null.
std::shared_ptr<Capture> queried_capture(CUstream handle) {
  const auto stream = machine().stream(handle);
  require(!Capture::shuts_out(*stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return Capture::of(*stream);
}

Graph& finished_graph(CUgraph handle) {
  Graph& graph = machine().graphs[handle];
  require(!graph.is_being_captured, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return graph;
}

std::shared_ptr<UserObject> live_object(CUuserObject handle, unsigned count) {
  auto object = machine().user_objects[handle].object.lock();
  require(object != nullptr && count > 0 && count <= INT_MAX);
  return object;
}

void give_up_references(CUuserObject handle, unsigned count) {
  auto& owned = machine().user_objects[handle].owned;
  require(count > 0 && count <= owned.size());
  owned.resize(owned.size() - count);
}

}  // namespace

extern "C" {

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, Needs::init, [&] { Capture::begin(*machine().stream(stream), mode); });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, Needs::init, [&] {
    pointee(graph) = nullptr;
    const auto stream = machine().stream(handle);
    const auto capture = Capture::of(*stream);
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    *graph = capture->end(*stream);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, Needs::init, [&] {
    const auto capture = queried_capture(stream);
    pointee(status) = capture ? capture->status() : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies, std::size_t* count) {
  return call(__func__, Needs::init, [&] {
    require(dependencies == nullptr && count == nullptr, CUDA_ERROR_NOT_SUPPORTED);  // Nodes have no handles.
    const auto capture = queried_capture(stream);
    pointee(status) = capture ? capture->status() : CU_STREAM_CAPTURE_STATUS_NONE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    if (id != nullptr) *id = capture->id();
    if (graph != nullptr) *graph = capture->graph();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, Needs::init, [&] {
    finished_graph(graph);
    machine().graphs.erase(graph);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return call(__func__, Needs::context, [&] {
    require(executable != nullptr);
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    *executable = machine().executables.add(Executable(finished_graph(graph)));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call(__func__, Needs::context, [&] {
    const auto stream = machine().stream(handle);
    Capture::check_legacy_use(*stream);
    if (const auto capture = Capture::of(*stream)) {
      capture->refuse("the launch of a graph", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    stream->wait_for_room();
    machine().executables[executable].launch(*stream);
    ++machine().counters.graph_launches;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, Needs::init, [&] { machine().executables.erase(executable); });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return call(__func__, Needs::init, [&] {
    require(handle != nullptr && destroy != nullptr && count > 0 && count <= INT_MAX);
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    machine().user_objects.erase_if([](const UserReferences& old) { return old.object.expired(); });
    const auto object = std::make_shared<UserObject>(destroy, argument);
    *handle = machine().user_objects.add({object, std::vector(count, object)});
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return call(__func__, Needs::init, [&] { give_up_references(handle, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count, unsigned flags) {
  return call(__func__, Needs::init, [&] {
    require(flags == 0 || flags == CU_GRAPH_USER_OBJECT_MOVE);
    auto& objects = machine().graphs[graph].objects;
    auto object = live_object(handle, count);
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) give_up_references(handle, count);
    objects.push_back(std::move(object));
  });
}

}  // extern "C"
