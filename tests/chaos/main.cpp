#include <fmt/core.h>
#include <malloc.h>

#include "chaos/loss_times.hpp"
#include "chaos/supervisor.hpp"
#include "support/gpu.hpp"
#include "support/network.hpp"
#include "support/process.hpp"

namespace peerlane::test::chaos {
namespace {

constexpr int bad_usage = 2;
constexpr int skipped = 77;

int run(int argc, char** argv) {
  const std::optional<Settings> settings = read_settings(argc, argv);
  if (!settings) return bad_usage;
  if (const auto reason = settings->gpu ? gpu::missing() : std::nullopt) {
    fmt::print("{}\n", *reason);
    return EXIT_FAILURE;
  }
  if (const auto reason = settings->apart ? Network::missing() : std::nullopt) {
    fmt::print("{}\n", *reason);
    return std::getenv("PEERLANE_TEST_REQUIRE_NETWORK") != nullptr ? EXIT_FAILURE : skipped;
  }
  // First, in case this process crashes.
  fmt::print("seed {}\n", settings->seed);
  std::fflush(stdout);
  settings->measures_loss ? measure_loss(*settings) : supervise(*settings);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace peerlane::test::chaos

int main(int argc, char** argv) {
  using peerlane::test::Process;
  // Or each check would take its buffers from the kernel, which is most of its cost.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);
  // The warnings that faults give would bury the report.
  if (std::getenv("PEERLANE_LOG") == nullptr) {
    peerlane::set_log_handler([](peerlane::LogLevel level, std::string_view message) {
      if (level == peerlane::LogLevel::error) fmt::print(stderr, "error: {}\n", message);
    });
  }
  return argc == 2 && argv[1] == Process::flag ? Process::serve() : peerlane::test::chaos::run(argc, argv);
}
