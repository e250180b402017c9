#pragma once

// Captured work, and the objects whose lifetime is tied to it. All members need the machine's lock.

#include <cstddef>
#include <memory>
#include <set>
#include <vector>

#include "api.hpp"
#include "stream.hpp"

namespace peerlane::sim {

/// Has its destructor called a little later, on a thread of the driver's.
class UserObject {
 public:
  UserObject(CUhostFn destroy, void* argument);
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject();

 private:
  CUhostFn destroy_;
  void* argument_;
};

/// The references to a user object that no graph owns.
struct UserReferences {
  std::weak_ptr<UserObject> object;
  std::vector<std::shared_ptr<UserObject>> owned;
};

struct Node {
  Operation operation;
  std::set<std::size_t> after;  ///< Earlier nodes.
  std::size_t branch = 0;       ///< Which of the captured streams it came from.
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<UserObject>> objects;
  bool is_being_captured = true;
};

/// A snapshot of a graph. Its branches really run side by side, so that a missing edge shows.
class Executable {
 public:
  explicit Executable(const Graph& graph) : graph_(std::make_shared<const Graph>(graph)) {}
  Executable(Executable&&) = default;
  ~Executable();

  /// Runs behind the stream's work, and behind its own previous launch.
  void launch(Stream& stream);

 private:
  std::shared_ptr<const Graph> graph_;
  std::vector<std::shared_ptr<Stream>> side_streams_;
  Markers previous_launch_;
};

}  // namespace peerlane::sim
