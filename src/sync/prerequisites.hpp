#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/caller_stream.hpp"
#include "cuda/handles.hpp"
#include "sync/counter.hpp"
#include "sync/outcome.hpp"

namespace peerlane::sync {

/// What a transfer or a share must wait for. The host watches these and starts the work afterwards, so that
/// none of our streams ever waits, and one slow producer holds up no other transfer.
class Prerequisites {
 public:
  /// The work queued on a stream so far.
  void add_stream(int gpu, cuda::StreamHandle stream);
  /// An application's event, as it is recorded now.
  void add_event(cuda::EventHandle event);
  void add_outcome(std::shared_ptr<const Outcome> outcome);
  void add_flag(Flag flag) { flags_.push_back(std::move(flag)); }

  /// Has a stream wait for the GPU work among them, in the host's place. What is left needs no driver call.
  void hand_to(const cuda::CallerStream& stream);

  /// True once all are met, or one has failed. Does not throw.
  bool are_settled();
  bool are_met() { return are_settled() && !failure_; }
  const std::optional<os::Failure>& failure() const { return failure_; }

  /// Which kinds were unmet at the last look.
  bool has_outcomes() const { return !outcomes_.empty(); }
  bool has_marks() const { return !marks_.empty(); }

 private:
  struct Mark {
    int gpu;
    cuda::Event event;
    cuda::Stream stream{};
  };

  bool has_passed(const Mark& mark);

  std::vector<Mark> marks_;
  std::vector<Flag> flags_;
  std::vector<std::shared_ptr<const Outcome>> outcomes_;
  std::optional<os::Failure> failure_;
};

}  // namespace peerlane::sync
