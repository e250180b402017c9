#include <fmt/core.h>

#include <cerrno>
#include <exception>
#include <stdexcept>
#include <system_error>

#include "commands.hpp"
#include "peerlane/context.hpp"
#include "terminal.hpp"

namespace {

using peerlane::cli::exit_failure;
using peerlane::cli::exit_usage;

int run(int argc, char** argv) {
  CLI::App app("Copies tensors between GPUs, processes and machines.", "peerlane");
  app.set_version_flag("--version", fmt::format("peerlane {}", peerlane::version()));
  peerlane::cli::add_topo_command(app);
  peerlane::cli::add_route_command(app);
  peerlane::cli::add_doctor_command(app);
  peerlane::cli::add_bench_command(app);
  peerlane::cli::add_latency_command(app);
  peerlane::cli::add_nccl_env_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::RuntimeError& error) {
    return error.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return exit_usage;
}

int fail(const std::exception& error, int status) {
  std::fprintf(stderr, "peerlane: %s\n", peerlane::cli::harmless(error.what()).c_str());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int status = run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::system_error(errno, std::generic_category(), "the output cannot be written");
    return status;
  } catch (const std::invalid_argument& error) {
    return fail(error, exit_usage);
  } catch (const std::exception& error) {
    return fail(error, exit_failure);
  }
}
