#pragma once

// How the plugin tells NCCL of things: by its log, and by result codes.

#include <string>

#include "abi.hpp"

namespace peerlane::nccl {

void use_logger(abi::Logger logger);

/// A line that `NCCL_DEBUG=INFO` shows.
void inform(const std::string& text);

/// Gives the code for the exception that is being handled, and logs it as a warning, which PyTorch quotes.
abi::Result report_exception() noexcept;

/// No exception may reach NCCL, which calls through C.
template <class Call>
abi::Result guarded(Call&& call) noexcept {
  try {
    call();
    return abi::Result::success;
  } catch (...) {
    return report_exception();
  }
}

}  // namespace peerlane::nccl
