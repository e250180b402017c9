#pragma once

// Each subcommand adds its options and its callback to the application, and reports failure by throwing.
// `CLI::RuntimeError` sets the exit status, and prints nothing.

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <string>

namespace peerlane::cli {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

void add_topo_command(CLI::App& app);
void add_route_command(CLI::App& app);
void add_doctor_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_latency_command(CLI::App& app);
void add_nccl_env_command(CLI::App& app);

/// An option whose text `parse` turns into the value of `target`.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const char* name, Target& target, Parse parse, const char* help) {
  return command.add_option_function<std::string>(
      name, [&target, parse](const std::string& text) { target = parse(text); }, help);
}

/// "-" stands for a line of standard input, which keeps the secret out of the process list.
inline std::string read_address(const std::string& text) {
  std::string address = text;
  if (text == "-") std::getline(std::cin, address);
  return address;
}

inline CLI::Option* add_listen_option(CLI::App& command) {
  return command
      .add_option("--listen",
                  "Be the far side, on auto (default), interfaces or an address; :PORT may follow")
      ->expected(0, 1)
      ->type_name("[WHERE]");
}

inline std::string where_to_listen(const CLI::Option& listen) {
  const std::string& where = listen.results().front();
  return where.empty() ? "auto" : where;
}

/// Turns a size into its number of bytes. CLI11 by itself takes no fractions.
inline std::string in_bytes(std::string size) {
  const CLI::AsSizeValue convert(/*kb_is_1000=*/true);
  const std::size_t unit = std::min(size.find_first_not_of("0123456789."), size.size());
  double factor = 1;
  const bool has_fraction = size.find('.') < unit && CLI::detail::lexical_cast(size.substr(0, unit), factor);
  if (has_fraction) size = std::string("1").append(size, unit);
  if (const std::string error = convert(size); !error.empty()) throw CLI::ValidationError(error);
  if (!has_fraction) return size;
  if (size == "1") throw CLI::ValidationError("a fraction needs a unit, as in 1.5GiB");
  const double bytes = std::round(factor * std::stod(size));
  if (bytes >= 0x1p64) throw CLI::ValidationError("that size is too large");
  return std::to_string(static_cast<std::uint64_t>(bytes));
}

/// Makes an option take a size such as "64KiB" or "1.5GB".
inline CLI::Option* as_size(CLI::Option* option, std::uint64_t largest, std::uint64_t smallest = 1) {
  option->transform(in_bytes);
  return option->check(CLI::Range(smallest, largest).description(""))->type_name("BYTES");
}

/// Makes an option take a file to write. Given none, it would take the next option for the file's name.
inline CLI::Option* as_output_file(CLI::Option* option) {
  const auto objection = [](const std::string& name) {
    if (name.size() < 2 || !name.starts_with('-')) return std::string();
    return std::string("it needs a file, and ")
        .append(name)
        .append(" is an option; for that name, write ./")
        .append(name);
  };
  return option->check(objection)->type_name("FILE");
}

}  // namespace peerlane::cli
