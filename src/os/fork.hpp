#pragma once

// A forked child inherits descriptors, objects and locks, but none of the threads. It must neither use them,
// nor keep the parent's connections and memory alive.

#include <memory>
#include <utility>

namespace peerlane::os {

/// How many forks lie between the first use of peerlane and this process.
unsigned fork_depth();

/// Holds forks off for a moment: between making a descriptor and handing it to an `Fd`, or while another
/// library holds locks that a child will need. Take no lock of ours under it.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

/// For `Fd`. A forked child closes the descriptors that are owned.
void note_owned(int descriptor);
void close_owned(int descriptor);

/// `std::make_shared`, but a forked child never destroys the object.
template <class T, class... Args>
std::shared_ptr<T> make_inert_after_fork(Args&&... args) {
  struct Box {
    explicit Box(Args&&... args) : value(std::forward<Args>(args)...) {}
    Box(const Box&) = delete;
    Box& operator=(const Box&) = delete;
    ~Box() {
      if (depth == fork_depth()) value.~T();
    }

    unsigned depth = fork_depth();
    union {
      T value;
    };
  };
  auto box = std::make_shared<Box>(std::forward<Args>(args)...);
  T* value = &box->value;
  return {std::move(box), value};
}

}  // namespace peerlane::os
