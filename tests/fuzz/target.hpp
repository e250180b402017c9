#pragma once

// What each fuzzer defines, and what it checks with.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace peerlane::fuzz {

/// An exception that leaves it is a fault.
void try_input(std::string_view input);

/// Sound inputs to start from.
std::vector<std::string> seeds();

/// Ends the process unless it holds.
void require(bool holds, std::string_view what);

void require_printable(std::string_view text);

/// False if it threw one of the `Refusals`, whose message must be fit to show.
template <class Refusal, class... Others>
bool accepts(const std::function<void()>& action) {
  try {
    if constexpr (sizeof...(Others) > 0) return accepts<Others...>(action);
    action();
    return true;
  } catch (const Refusal& refusal) {
    require_printable(refusal.what());
    return false;
  }
}

}  // namespace peerlane::fuzz
