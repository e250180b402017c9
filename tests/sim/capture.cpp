#include "capture.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "machine.hpp"

namespace peerlane::sim {
namespace {

/// NVIDIA gives no list of the "potentially unsafe" calls. These allocate, free, load or wait.
constexpr auto unsafe_calls = std::to_array<std::string_view>(
    {"cuEventQuery", "cuEventSynchronize", "cuIpcCloseMemHandle", "cuIpcOpenMemHandle_v2",
     "cuMemAllocHost_v2", "cuMemAlloc_v2", "cuMemFreeHost", "cuMemFree_v2", "cuMemHostAlloc",
     "cuMemHostRegister_v2", "cuMemHostUnregister", "cuMemcpy", "cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2",
     "cuMemsetD8_v2", "cuModuleLoadData", "cuStreamQuery", "cuStreamSynchronize"});

template <class Conflicts>
void refuse_if_any(Conflicts conflicts, std::string_view cause, CUresult result) {
  bool refused = false;
  for (const auto& capture : machine().captures) {
    if (!conflicts(*capture)) continue;
    capture->invalidate(cause);
    refused = true;
  }
  require(!refused, result);
}

}  // namespace

Capture::Capture(const Stream& origin, CUstreamCaptureMode mode)
    : origin_(origin.shared_from_this()), mode_(mode), graph_(machine().graphs.add({})) {
  join(origin, {});
}

void Capture::begin(const Stream& origin, CUstreamCaptureMode mode) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(origin.kind() != Stream::Kind::legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(of(origin) == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  machine().captures.push_back(std::shared_ptr<Capture>(new Capture(origin, mode)));
}

std::shared_ptr<Capture> Capture::of(const Stream& stream) {
  for (const auto& capture : machine().captures) {
    if (capture->branches_.contains(stream.shared_from_this())) return capture;
  }
  return nullptr;
}

bool Capture::shuts_out(const Stream& stream) {
  return stream.kind() == Stream::Kind::legacy &&
         std::ranges::any_of(machine().captures,
                             [&](const auto& capture) { return capture->has_blocking_stream(stream.gpu()); });
}

void Capture::check_unsafe_call(std::string_view name) {
  if (machine().captures.empty() || std::ranges::count(unsafe_calls, name) == 0) return;
  refuse_if_any([](const Capture& capture) { return capture.forbids_unsafe_calls(); }, name,
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Capture::check_legacy_use(const Stream& stream) {
  if (stream.kind() != Stream::Kind::legacy) return;
  refuse_if_any([&](const Capture& capture) { return capture.has_blocking_stream(stream.gpu()); },
                "a use of the legacy stream", CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void Capture::check_synchronisation(const Stream& stream) {
  check_legacy_use(stream);
  if (const auto capture = of(stream)) {
    capture->refuse("a query or synchronisation of its stream", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void Capture::check_synchronisation(const Gpu& gpu) {
  refuse_if_any([&](const Capture& capture) { return &capture.origin_->gpu() == &gpu; },
                "a synchronisation of its context", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUgraph Capture::end(const Stream& stream) {
  if (&stream != origin_.get()) refuse("an end on another stream", CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  CUresult result = CUDA_SUCCESS;
  if (mode_ != CU_STREAM_CAPTURE_MODE_RELAXED && thread_ != std::this_thread::get_id()) {
    result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  } else if (status_ != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  } else if (!is_joined()) {
    result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  status_ = CU_STREAM_CAPTURE_STATUS_NONE;
  machine().graphs[graph_].is_being_captured = false;
  if (result != CUDA_SUCCESS) machine().graphs.erase(graph_);
  std::erase(machine().captures, of(stream));
  require(result == CUDA_SUCCESS, result);
  return graph_;
}

void Capture::add(const Stream& stream, Operation operation) {
  require_valid();
  Branch& branch = branches_.at(stream.shared_from_this());
  std::vector<Node>& nodes = machine().graphs[graph_].nodes;
  nodes.push_back({std::move(operation), branch.frontier, branch.index});
  branch.frontier = {nodes.size() - 1};
}

void Capture::join(const Stream& stream, const Frontier& nodes) {
  require_valid();
  Branch& branch =
      branches_.try_emplace(stream.shared_from_this(), Branch{branches_.size(), {}}).first->second;
  branch.frontier.insert(nodes.begin(), nodes.end());
}

Capture::Frontier Capture::frontier(const Stream& stream) const {
  require_valid();
  return branches_.at(stream.shared_from_this()).frontier;
}

void Capture::invalidate(std::string_view cause) {
  if (status_ != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  status_ = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  std::fprintf(stderr, "simulated driver: a capture was invalidated by %.*s\n",
               static_cast<int>(cause.size()), cause.data());
}

void Capture::refuse(std::string_view cause, CUresult result) {
  invalidate(cause);
  throw Failure{result};
}

void Capture::require_valid() const {
  require(status_ == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

bool Capture::has_blocking_stream(const Gpu& gpu) const {
  return std::ranges::any_of(branches_, [&](const auto& entry) {
    return &entry.first->gpu() == &gpu && entry.first->kind() == Stream::Kind::blocking;
  });
}

bool Capture::forbids_unsafe_calls() const {
  const CUstreamCaptureMode caller = this_thread().capture_mode;
  if (caller == CU_STREAM_CAPTURE_MODE_RELAXED || mode_ == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  return thread_ == std::this_thread::get_id() ||
         (caller == CU_STREAM_CAPTURE_MODE_GLOBAL && mode_ == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

bool Capture::is_joined() const {
  const std::vector<Node>& nodes = machine().graphs[graph_].nodes;
  Frontier awaited = frontier(*origin_);
  for (std::size_t index = nodes.size(); index-- > 0;) {
    if (!awaited.contains(index)) return false;
    awaited.insert(nodes[index].after.begin(), nodes[index].after.end());
  }
  return true;
}

}  // namespace peerlane::sim
