#include "graph.hpp"

#include <chrono>
#include <thread>

#include "machine.hpp"

namespace peerlane::sim {

UserObject::UserObject(CUhostFn destroy, void* argument) : destroy_(destroy), argument_(argument) {
  ++machine().counters.user_objects;
}

UserObject::~UserObject() {
  std::thread([destroy = destroy_, argument = argument_] {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // So that nobody can count on promptness.
    run_host_function(destroy, argument);
    const std::scoped_lock locked(machine().lock);
    --machine().counters.user_objects;
  }).detach();
}

Executable::~Executable() {
  for (const auto& stream : side_streams_) stream->close();
}

void Executable::launch(Stream& stream) {
  const Marker start = stream.append({}, previous_launch_);
  Markers ends;
  for (const Node& node : graph_->nodes) {
    while (side_streams_.size() < node.branch) {
      side_streams_.push_back(Stream::start(stream.gpu(), Stream::Kind::non_blocking));
    }
    Markers after{start};
    for (const std::size_t earlier : node.after) after.push_back(ends[earlier]);
    Stream& branch = node.branch == 0 ? stream : *side_streams_[node.branch - 1];
    ends.push_back(branch.append(node.operation, std::move(after)));
  }
  // The launch owns the user objects until it has ended.
  previous_launch_ = {stream.append({.work = [graph = graph_] {}}, std::move(ends))};
}

}  // namespace peerlane::sim
