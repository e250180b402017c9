#pragma once

#include "streams/gate.hpp"
#include "streams/warden.hpp"

namespace peerlane::streams {

/// One pass of a stream through a gate. Whoever needs the stream to stay holds a reference, and the last to
/// let go releases it; so no path, however it fails, can leave it waiting.
class Passage {
 public:
  /// `on_giving_up` is like `Wait::give_up`, and runs just before the stream is released.
  Passage(std::shared_ptr<Gate> gate, Gate::Pass pass, const void* stream, os::Duration patience,
          std::function<os::Task(const os::Failure&)> on_giving_up)
      : gate_(std::move(gate)),
        pass_(pass),
        watched_({gate_->gpu(), stream, patience, [this] { return is_reached(); },
                  [gate = gate_, pass, tell = std::move(on_giving_up)](const os::Failure& cause) {
                    os::Task sequel = tell(cause);
                    gate->open(pass);
                    return sequel;
                  },
                  pass > 0}) {}
  Passage(const Passage&) = delete;
  Passage& operator=(const Passage&) = delete;
  ~Passage() { gate_->open(pass_); }

  Gate& gate() const { return *gate_; }
  Watched& watched() { return watched_; }
  bool is_reached() const { return gate_->is_reached(pass_); }

  /// Lets the next step run, and gives a test of whether it has ended. That does not hold the stream.
  std::function<bool()> order(std::size_t step, const Order& order) {
    watched_.note_under_way();
    if (!gate_->order(pass_, step, order)) return [] { return true; };
    return [gate = gate_, pass = pass_, step] { return gate->has_passed(pass, step + 1); };
  }

 private:
  std::shared_ptr<Gate> gate_;
  Gate::Pass pass_;
  Watched watched_;
};

using SharedPassage = std::shared_ptr<Passage>;

}  // namespace peerlane::streams
