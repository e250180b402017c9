#pragma once

#include <functional>
#include <string>

#include "nccl/abi.hpp"

namespace peerlane::test {

/// The logger that the plugin is given.
[[gnu::format(printf, 5, 6)]] void take_log(nccl::abi::Level level, unsigned long subsystems,
                                            const char* file, int line, const char* format, ...);
std::string plugin_log();

/// Throws "result N: " and the last warning, unless it is success.
void check(nccl::abi::Result result);

/// Repeats a call that must not block, and throws if it never succeeds.
void repeat_until(const std::function<bool()>& succeeds);

}  // namespace peerlane::test
