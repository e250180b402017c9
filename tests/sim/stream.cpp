#include "stream.hpp"

#include <algorithm>
#include <thread>

#include "machine.hpp"

namespace peerlane::sim {
namespace {

constexpr std::size_t queue_depth = 1024;

}  // namespace

bool reached(const Markers& markers) {
  return std::ranges::all_of(markers, [](const Marker& at) { return at.stream->has_reached(at.position); });
}

void wait_for(const Markers& markers) {
  machine().progress.wait(machine().lock, [&] { return reached(markers); });
  for (const Marker& marker : markers) marker.stream->gpu().require_healthy();
}

std::shared_ptr<Stream> Stream::start(Gpu& gpu, Kind kind) {
  std::shared_ptr<Stream> stream(new Stream(gpu, kind));
  // Detached, so that a stream which is stuck cannot hold up the end of the process.
  std::thread([stream] { stream->serve(); }).detach();
  gpu.streams.push_back(stream);
  return stream;
}

Marker Stream::enqueue(Work work, Markers after) {
  const auto self = shared_from_this();
  machine().progress.wait(machine().lock, [&] { return queue_.size() < queue_depth; });
  require(!closed_, CUDA_ERROR_INVALID_HANDLE);
  std::ranges::move(implicit_order(), std::back_inserter(after));
  queue_.push_back({std::move(work), std::move(after)});
  wake_.notify_one();
  return {self, ++queued_};
}

void Stream::close() {
  closed_ = true;
  wake_.notify_one();
}

Markers Stream::outstanding() const {
  Markers markers = kind_ == Kind::legacy ? implicit_order() : Markers{};
  markers.push_back(tail());
  return markers;
}

// The legacy stream and the blocking streams wait for each other.
Markers Stream::implicit_order() const {
  if (kind_ == Kind::non_blocking) return {};
  const Kind counterpart = kind_ == Kind::legacy ? Kind::blocking : Kind::legacy;
  Markers markers;
  for (const auto& other : gpu_.streams) {
    if (other->kind_ == counterpart) markers.push_back(other->tail());
  }
  return markers;
}

void Stream::serve() {
  const std::scoped_lock locked(machine().lock);
  while (true) {
    wake_.wait(machine().lock, [&] { return closed_ || !queue_.empty(); });
    if (queue_.empty()) break;
    const Item& item = queue_.front();
    machine().progress.wait(machine().lock, [&] { return reached(item.after); });
    if (item.work && gpu_.fault == CUDA_SUCCESS) run(item.work);
    queue_.pop_front();
    ++finished_;
    machine().progress.notify_all();
  }
  std::erase(gpu_.streams, shared_from_this());
}

void Stream::run(const Work& work) {
  CUresult fault = CUDA_SUCCESS;
  machine().lock.unlock();
  try {
    work();
  } catch (const Failure& failure) {
    fault = failure.result;
  }
  machine().lock.lock();
  if (gpu_.fault == CUDA_SUCCESS) gpu_.fault = fault;
}

}  // namespace peerlane::sim
