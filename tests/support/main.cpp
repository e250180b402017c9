#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "support/process.hpp"
#include "support/site.hpp"

namespace peerlane::test {
namespace {

/// Ends the program with SIGALRM if one test hangs.
class Watchdog : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    alarm(std::string_view(test.test_suite_name()).ends_with("Huge") ? 600 : 100);
  }
};

class FarProcesses : public testing::Environment {
  void TearDown() override { FarSite::end_idle_processes(); }
};

int run_tests(int argc, char** argv) {
  for (const char* option : {"PEERLANE_LISTEN", "PEERLANE_LANES", "PEERLANE_STRICT", "PEERLANE_PEER_TIMEOUT",
                             "PEERLANE_THREADS"}) {
    unsetenv(option);
  }
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new Watchdog);
  testing::AddGlobalTestEnvironment(new FarProcesses);
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace peerlane::test

int main(int argc, char** argv) {
  using peerlane::test::Process;
  return argc == 2 && argv[1] == Process::flag ? Process::serve() : peerlane::test::run_tests(argc, argv);
}
