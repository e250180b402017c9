#pragma once

#include <functional>

namespace peerlane::nccl {

/// Has a function called if the process exits while this lives, but not in a child of `fork`. Destroying it
/// waits for such a call.
class AtExit {
 public:
  explicit AtExit(std::function<void()> call);
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit();

 private:
  const std::function<void()> call_;
};

}  // namespace peerlane::nccl
