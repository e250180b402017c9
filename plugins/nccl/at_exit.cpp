#include "at_exit.hpp"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "report.hpp"

namespace peerlane::nccl {
namespace {

struct Calls {
  const pid_t process = ::getpid();
  std::mutex mutex;
  std::set<const std::function<void()>*> due;
};

void call_all();

/// Never destroyed, since NCCL's threads may still run while the process exits.
Calls& calls() {
  static Calls* const instance = (std::atexit(call_all), new Calls);
  return *instance;
}

void call_all() {
  if (calls().process != ::getpid()) return;
  const std::lock_guard lock(calls().mutex);
  for (const auto* call : calls().due) guarded(*call);
}

}  // namespace

AtExit::AtExit(std::function<void()> call) : call_(std::move(call)) {
  const std::lock_guard lock(calls().mutex);
  calls().due.insert(&call_);
}

AtExit::~AtExit() {
  const std::lock_guard lock(calls().mutex);
  calls().due.erase(&call_);
}

}  // namespace peerlane::nccl
