#pragma once

// Each subcommand adds its options and its callback to the application, and reports failure by throwing.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

namespace peerlane::cli {

void add_bench_command(CLI::App& app);
void add_latency_command(CLI::App& app);

/// An option whose text `parse` turns into the value of `target`.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const char* name, Target& target, Parse parse, const char* help) {
  return command.add_option_function<std::string>(
      name, [&target, parse](const std::string& text) { target = parse(text); }, help);
}

/// Makes an option take a size such as "64KiB".
inline CLI::Option* as_size(CLI::Option* option, std::uint64_t largest) {
  option->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
  return option->check(CLI::Range(std::uint64_t{1}, largest).description(""))->type_name("BYTES");
}

}  // namespace peerlane::cli
