#pragma once

// How a process finds the owner of a queue pair from its number, in any network namespace, with nothing that
// outlives a killed process.
//
// The number's upper half is the owner's slot. A process holds a slot by locking one byte of this library's
// file, and the byte's offset tells the slot, the process and a descriptor. Behind that is a listening socket
// that has no name any more, to which others connect through /proc.

#include <cstdint>

#include "descriptor.hpp"

namespace peerlane::sim::verbs {

class Directory {
 public:
  Directory();

  /// This process may use `max_queue_pairs` numbers from this one on.
  [[nodiscard]] std::uint32_t first_number() const;
  [[nodiscard]] int listener() const { return listener_.get(); }

  /// A socket to the process that has that number, or none if there is no such process. Never blocks.
  [[nodiscard]] Descriptor connect(std::uint32_t queue_pair) const;

 private:
  void listen();
  bool claim(std::uint32_t slot);

  Descriptor library_;
  Descriptor listener_;
  Descriptor socket_file_;
  std::uint32_t slot_ = 0;
};

}  // namespace peerlane::sim::verbs
