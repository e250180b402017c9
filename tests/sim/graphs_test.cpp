// Stream capture is as easy to spoil as on a real driver.

#include "fixture.hpp"

namespace peerlane::sim {
namespace {

class Graphs : public Driver {
 protected:
  void SetUp() override {
    Driver::SetUp();
    stream = new_stream();
    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  }

  void begin() const { EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

  CUgraphExec instantiate() const {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_OK(cuStreamEndCapture(stream, &graph));
    EXPECT_OK(cuGraphInstantiate(&executable, graph, 0));
    EXPECT_OK(cuGraphDestroy(graph));
    return executable;
  }

  /// How a capture ends that `action` ran in.
  CUresult end_after(const std::function<void()>& action) const {
    begin();
    action();
    CUgraph graph = nullptr;
    const CUresult result = cuStreamEndCapture(stream, &graph);
    if (graph != nullptr) cuGraphDestroy(graph);
    return result;
  }

  void follow(CUstream follower, CUstream leader) const {
    EXPECT_OK(cuEventRecord(event, leader));
    EXPECT_OK(cuStreamWaitEvent(follower, event, 0));
  }

  CUstream stream = nullptr;
  CUevent event = nullptr;
};

TEST_F(Graphs, RunOnlyWhenLaunchedAndKeepTheirEdges) {
  std::uint64_t* input = pinned_word();
  std::uint64_t* output = pinned_word();
  const CUdeviceptr device = allocate(8);
  const CUstream side = new_stream();
  begin();
  EXPECT_OK(cuLaunchHostFunc(
      stream, [](void* word) { ++*static_cast<std::uint64_t*>(word); }, input));
  follow(side, stream);
  EXPECT_OK(cuMemcpyAsync(device, address_of(input), 8, side));
  follow(stream, side);
  EXPECT_OK(cuMemcpyAsync(address_of(output), device, 8, stream));
  const CUgraphExec executable = instantiate();
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(*input, 0U);

  for (int i = 0; i < 100; ++i) EXPECT_OK(cuGraphLaunch(executable, i % 2 == 0 ? side : stream));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(*output, 100U);
}

TEST_F(Graphs, ConflictingCallsSpoilTheCapture) {
  constexpr CUresult spoiled = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  const CUstream other = new_stream();
  const CUdeviceptr device = allocate(1);
  const auto query_other_in = [&](CUstreamCaptureMode mode) {
    std::thread([&] {
      EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
      cuStreamQuery(other);
    }).join();
  };
  EXPECT_EQ(end_after([&] { query_other_in(CU_STREAM_CAPTURE_MODE_GLOBAL); }), spoiled);
  EXPECT_OK(end_after([&] { query_other_in(CU_STREAM_CAPTURE_MODE_RELAXED); }));
  EXPECT_EQ(end_after([&] { cuMemFree(device); }), spoiled);

  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_OK(end_after([] { allocate(1); }));
  EXPECT_EQ(end_after([&] { cuStreamQuery(stream); }), spoiled);
  EXPECT_EQ(end_after([] { cuCtxSynchronize(); }), spoiled);
  EXPECT_OK(cuEventRecord(event, other));
  EXPECT_EQ(end_after([&] { cuStreamWaitEvent(stream, event, 0); }), spoiled);
  const auto query_event = [&] {
    EXPECT_OK(cuEventRecord(event, stream));
    EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
  };
  EXPECT_EQ(end_after(query_event), spoiled);
  const auto fork = [&] {
    follow(other, stream);
    EXPECT_OK(cuMemsetD8Async(device, 0, 1, other));
  };
  EXPECT_EQ(end_after(fork), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
}

TEST_F(Graphs, ABlockingStreamsCaptureShutsOutTheLegacyStream) {
  stream = new_stream(CU_STREAM_DEFAULT);
  CUstreamCaptureStatus status{};
  EXPECT_OK(end_after(
      [&] { EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT); }));
  EXPECT_EQ(end_after([&] { cuEventRecord(event, nullptr); }), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Graphs, AUserObjectOutlivesGraphExecutableAndLaunch) {
  std::atomic<bool> destroyed = false;
  std::uint64_t* word = pinned_word();
  begin();
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  CUuserObject object = nullptr;
  EXPECT_OK(cuStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph, nullptr, nullptr));
  const auto destroy = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  EXPECT_OK(cuUserObjectCreate(&object, &destroyed, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  EXPECT_OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  EXPECT_EQ(cuUserObjectRelease(object, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuStreamWaitValue64(stream, address_of(word), 1, 0));
  const CUgraphExec executable = instantiate();
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_OK(cuGraphExecDestroy(executable));
  std::this_thread::sleep_for(moment);
  EXPECT_FALSE(destroyed);
  std::atomic_ref(*word).store(1);
  while (counters().user_objects > 0) std::this_thread::yield();
  EXPECT_TRUE(destroyed);
}

TEST_F(Graphs, AHostFunctionMustNotCallCuda) {
  const auto call_from_host_function = [&] {
    cuLaunchHostFunc(
        stream, [](void*) { cuInit(0); }, nullptr);
    cuStreamSynchronize(stream);
  };
  EXPECT_DEATH(call_from_host_function(), "cuInit was called from a host function");
}

}  // namespace
}  // namespace peerlane::sim
