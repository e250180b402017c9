#include <algorithm>
#include <cstdlib>
#include <memory>

#include "api/options.hpp"
#include "bench/remote_side.hpp"
#include "commands.hpp"
#include "doctor/examination.hpp"
#include "doctor/worker.hpp"
#include "wire/ticket.hpp"

namespace peerlane::cli {
namespace {

struct Settings {
  double timeout = 60;
  std::optional<std::string> connect;
  bool encrypt = false;
  bool strict = false;
  bool json = false;
  bool quiet = false;
  bool worker = false;
};

/// A mistyped address is a bad argument, and no fault of the network.
std::string checked_address(const std::string& text) {
  return wire::to_text(wire::parse_address(read_address(text)));
}

void run_doctor(const Settings& settings) {
  if (!(settings.timeout > 0)) throw CLI::ValidationError("--timeout", "it must be more than 0 seconds");
  // A bad variable would fail every trial, and each would name a cure of its own.
  detail::resolve({});
  // The findings say what the log of the other processes would.
  setenv("PEERLANE_LOG", "off", /*replace=*/0);
  Progress progress(settings.quiet);
  const Seconds patience(settings.timeout);
  const Findings findings =
      settings.connect ? examine_with(*settings.connect, patience, progress) : examine(patience, progress);
  progress.clear();

  const bool passed = std::ranges::none_of(findings, [&](const Finding& finding) {
    return finding.status == Status::failed || (settings.strict && finding.status == Status::warning);
  });
  settings.json ? print_json(findings, passed) : print_table(findings);
  if (!passed) throw CLI::RuntimeError(exit_failure);
}

}  // namespace

void add_doctor_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand(
      "doctor", "Try every lane and pair of GPUs, check the system, and say what to change");
  const auto settings = std::make_shared<Settings>();
  command.add_option("--timeout", settings->timeout, "For each trial. Default: 60")->type_name("SECONDS");
  command.add_flag("--strict", settings->strict, "Exit with 1 after a warning too");
  command.add_flag("--json", settings->json, "Print JSON instead of a table");
  command.add_flag("--quiet", settings->quiet, "Show no progress");
  add_parsed(command, "--connect", settings->connect, checked_address,
             "Check the ways to the machine of a --listen instead; - reads standard input")
      ->type_name("ADDRESS");
  const CLI::Option* listen =
      add_listen_option(command)->excludes("--connect", "--timeout", "--strict", "--json");
  command.add_flag("--encrypt", settings->encrypt, "Use TLS between two machines. Give it to both sides");
  // For the second process. Without a group, the help leaves it out.
  command.add_flag("--worker", settings->worker)->group("");
  command.callback([settings, listen] {
    if (settings->worker) return serve_as_worker();
    if (settings->encrypt) encrypt_every_context();
    if (listen->count() > 0) return serve_as_side(where_to_listen(*listen), "doctor", settings->quiet);
    run_doctor(*settings);
  });
}

}  // namespace peerlane::cli
