#pragma once

#include <string>
#include <vector>

#include "note.hpp"
#include "peerlane/context.hpp"

namespace peerlane::nccl {

/// Messages that will go as one put, with their notes behind it.
class Batch {
 public:
  std::size_t bytes() const { return bytes_; }

  void add(const View& destination, const View& source, const Note& note) {
    destinations_.push_back(destination);
    sources_.push_back(source);
    notes_ += encode(note);
    bytes_ += note.bytes;
  }

  Transfer start(Context& context) const {
    // NCCL's kernel spins until this is done, so it may wait neither for a stream nor for an SM.
    return context.copy(destinations_, sources_, {.notice = notes_, .after = After{}, .max_sms = 0});
  }

 private:
  std::vector<View> destinations_;
  std::vector<View> sources_;
  std::string notes_;
  std::size_t bytes_ = 0;
};

}  // namespace peerlane::nccl
