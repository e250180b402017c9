#include "api/blocking.hpp"

#include <atomic>

#include "peerlane/context.hpp"

namespace peerlane {
namespace {

std::atomic<void (*)()> interrupt_check;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void detail::complete(transfer::Engine& engine, transfer::Status& status) {
  status.observed = true;
  try {
    while (!engine.wait(status, os::Clock::now() + std::chrono::milliseconds(100))) {
      if (const auto check = interrupt_check.load()) check();
    }
  } catch (...) {
    status.stop({os::Failure::Kind::cancelled, "the call was interrupted"});
    engine.wait(status, os::never);
    throw;
  }
  if (status.failure()) status.failure()->raise();
}

}  // namespace peerlane
