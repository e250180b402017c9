#pragma once

// How the outcome of a copy's trial becomes a finding.

#include <string>
#include <string_view>

#include "doctor/worker.hpp"

namespace peerlane::cli {

/// A GPU that others have filled or locked has not failed.
Finding failure(std::string check, std::string subject, std::string_view cause, const char* cure);

/// Turns a success into a warning if the bytes took a slower path than they should have.
void note_fallback(Finding& finding, const CopyRoutes& routes, const char* cure);

}  // namespace peerlane::cli
