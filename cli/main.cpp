#include <fmt/core.h>

#include <exception>
#include <stdexcept>

#include "commands.hpp"
#include "peerlane/context.hpp"

namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

int run(int argc, char** argv) {
  CLI::App app("Copies tensors between GPUs, processes and machines.", "peerlane");
  app.set_version_flag("--version", fmt::format("peerlane {}", peerlane::version()));
  peerlane::cli::add_bench_command(app);
  peerlane::cli::add_latency_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return exit_usage;
}

int fail(const std::exception& error, int status) {
  std::fprintf(stderr, "peerlane: %s\n", error.what());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::invalid_argument& error) {
    return fail(error, exit_usage);
  } catch (const std::exception& error) {
    return fail(error, exit_failure);
  }
}
