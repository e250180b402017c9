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

Marker Stream::enqueue(Operation operation, Markers after) {
  const auto self = shared_from_this();
  if (const auto capture = Capture::of(*this)) {
    capture->add(*this, std::move(operation));
    return tail();
  }
  Capture::check_legacy_use(*this);
  wait_for_room();
  return append(std::move(operation), std::move(after));
}

void Stream::wait_for_room() {
  machine().progress.wait(machine().lock, [&] { return queue_.size() < queue_depth; });
}

Marker Stream::append(Operation operation, Markers after) {
  require(!closed_, CUDA_ERROR_INVALID_HANDLE);
  std::ranges::move(implicit_order(), std::back_inserter(after));
  queue_.push_back({std::move(operation), std::move(after)});
  ++queued_;
  wake_.notify_one();
  return tail();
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
    // A stream keeps its hardware queue for as long as it has work.
    machine().progress.wait(machine().lock, [&] { return !gpu_.is_clogged(); });
    while (!queue_.empty()) {
      const Item& item = queue_.front();
      machine().progress.wait(machine().lock, [&] { return reached(item.after); });
      if (item.operation.work && gpu_.fault == CUDA_SUCCESS) run(item.operation);
      queue_.pop_front();
      ++finished_;
      machine().progress.notify_all();
    }
  }
  std::erase(gpu_.streams, shared_from_this());
}

void Stream::run(const Operation& operation) {
  CUresult fault = CUDA_SUCCESS;
  waiting_for_value_ = operation.waits_for_value;
  machine().lock.unlock();
  try {
    operation.work();
  } catch (const Failure& failure) {
    fault = failure.result;
  }
  machine().lock.lock();
  waiting_for_value_ = false;
  if (gpu_.fault == CUDA_SUCCESS) gpu_.fault = fault;
}

}  // namespace peerlane::sim
