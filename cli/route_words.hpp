#pragma once

#include <string>

#include "peerlane/lane.hpp"

namespace peerlane::cli {

/// A route's method, for where its reasons do not follow it. The library leaves it to them to say that
/// GPUDirect was not used. Those of a fallback are the caller's to show.
inline std::string method_alone(const Route& route) {
  const std::size_t proviso = route.method.find("; by GPUDirect, unless");
  std::string method = route.method.substr(0, proviso);
  if (proviso == std::string::npos || route.fallback) return method;
  for (const std::string& reason : route.reasons) {
    if (reason.find("not by GPUDirect") != std::string::npos) return method.append("; ").append(reason);
  }
  return method.append("; by GPUDirect");
}

}  // namespace peerlane::cli
