#pragma once

#include "doctor/finding.hpp"
#include "peerlane/options.hpp"
#include "progress.hpp"

namespace peerlane::cli {

/// Runs every trial and every check. `patience` is the deadline of each trial.
Findings examine(Seconds patience, Progress& progress);

/// Tries the ways to the machine whose `peerlane doctor --listen` printed `address`.
Findings examine_with(const std::string& address, Seconds patience, Progress& progress);

void print_table(const Findings& findings);
void print_json(const Findings& findings, bool passed);

}  // namespace peerlane::cli
