#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "peerlane/peer.hpp"

namespace peerlane::test::chaos {

/// The notices that a context may get: one at most for each of its offers.
class Notices {
 public:
  using Handler = std::function<void(const Peer& sender)>;

  /// Replaces the offer's earlier handler, which is not running once this has returned.
  void on(std::uint64_t serial, Handler handler);
  /// Throws `std::logic_error` for one that has come before, or is for no offer of this context.
  void handle(const Event& notice);

 private:
  struct Expected {
    Handler handler;
    bool has_come = false;
  };

  std::mutex mutex_;
  std::map<std::string, Expected> by_text_;
};

}  // namespace peerlane::test::chaos
