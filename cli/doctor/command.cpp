#include <algorithm>
#include <cstdlib>
#include <memory>

#include "commands.hpp"
#include "doctor/examination.hpp"
#include "doctor/worker.hpp"

namespace peerlane::cli {
namespace {

struct Settings {
  double timeout = 60;
  bool strict = false;
  bool json = false;
  bool quiet = false;
  bool worker = false;
};

void run_doctor(const Settings& settings) {
  if (!(settings.timeout > 0)) throw CLI::ValidationError("--timeout", "it must be more than 0 seconds");
  // The findings say what the log of the other processes would.
  setenv("PEERLANE_LOG", "off", /*replace=*/0);
  Progress progress(settings.quiet);
  const Findings findings = examine(Seconds(settings.timeout), progress);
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
  // For the second process. Without a group, the help leaves it out.
  command.add_flag("--worker", settings->worker)->group("");
  command.callback([settings] { settings->worker ? serve_as_worker() : run_doctor(*settings); });
}

}  // namespace peerlane::cli
