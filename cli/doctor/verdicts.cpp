#include "doctor/verdicts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "route_words.hpp"

namespace peerlane::cli {

Finding failure(std::string check, std::string subject, std::string_view cause, const char* cure) {
  const bool is_taken = mentions(cause, "CUDA_ERROR_OUT_OF_MEMORY") || mentions(cause, "DEVICE_UNAVAILABLE");
  return {std::move(check), std::move(subject), is_taken ? Status::unknown : Status::failed,
          std::string(cause),
          is_taken ? "try again when the GPU is free, and in the default compute mode" : cure};
}

void note_fallback(Finding& finding, const CopyRoutes& routes, const char* cure) {
  const Route& route = routes.get.fallback ? routes.get : routes.put;
  if (!route.fallback) return;
  finding.status = Status::warning;
  std::vector<std::string> reasons = route.reasons;
  // The trial itself ruled those out.
  std::erase_if(reasons,
                [](const std::string& reason) { return mentions(reason, "not among this side's lanes"); });
  finding.summary =
      fmt::format("it takes a slower path ({}): {}", method_alone(route), fmt::join(reasons, "; "));
  finding.cure = cure;
}

}  // namespace peerlane::cli
