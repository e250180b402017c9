#include "route/sm_limit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace peerlane::route {

SmLimit SmLimit::of(std::optional<int> max_sms) {
  if (!max_sms) return {};
  if (*max_sms < 0)
    throw std::invalid_argument(fmt::format("max_sms must not be negative, and this is {}", *max_sms));
  return {static_cast<std::uint16_t>(std::min<int>(*max_sms, SmLimit().most))};
}

}  // namespace peerlane::route
