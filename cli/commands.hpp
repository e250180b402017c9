#pragma once

// Each subcommand adds its options and its callback to the application, and reports failure by throwing.

#include <CLI/CLI.hpp>

namespace peerlane::cli {

void add_bench_command(CLI::App& app);

}  // namespace peerlane::cli
