#pragma once

// Each subcommand adds its options and its callback to the application, and reports failure by throwing.
// `CLI::RuntimeError` sets the exit status, and prints nothing.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

namespace peerlane::cli {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

void add_topo_command(CLI::App& app);
void add_route_command(CLI::App& app);
void add_doctor_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_latency_command(CLI::App& app);

/// An option whose text `parse` turns into the value of `target`.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const char* name, Target& target, Parse parse, const char* help) {
  return command.add_option_function<std::string>(
      name, [&target, parse](const std::string& text) { target = parse(text); }, help);
}

/// Makes an option take a size such as "64KiB".
inline CLI::Option* as_size(CLI::Option* option, std::uint64_t largest, std::uint64_t smallest = 1) {
  option->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
  return option->check(CLI::Range(smallest, largest).description(""))->type_name("BYTES");
}

}  // namespace peerlane::cli
