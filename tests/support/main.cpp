#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "support/network.hpp"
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

constexpr int skipped = 77;

/// Puts the two sides of every test on two machines, joined by "ipv4", "ipv6" or "tls".
Network set_apart(std::string_view how) {
  setenv("PEERLANE_LISTEN", "auto", 1);
  if (how == "tls") setenv("PEERLANE_ENCRYPT", "1", 1);
  return Network({.rails = 2, .has_ipv4 = how != "ipv6", .has_ipv6 = how != "ipv4"});
}

int run_tests(int argc, char** argv) {
  for (const char* option : {"PEERLANE_LISTEN", "PEERLANE_LANES", "PEERLANE_STRICT", "PEERLANE_PEER_TIMEOUT",
                             "PEERLANE_THREADS", "PEERLANE_ENCRYPT", "PEERLANE_ADVERTISE"}) {
    unsetenv(option);
  }
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new Watchdog);
  testing::AddGlobalTestEnvironment(new FarProcesses);
  const char* apart = std::getenv("PEERLANE_TEST_APART");
  if (apart == nullptr) return RUN_ALL_TESTS();
  if (const auto reason = Network::missing()) {
    std::cout << *reason << '\n';
    return std::getenv("PEERLANE_TEST_REQUIRE_NETWORK") != nullptr ? 1 : skipped;
  }
  const Network network = set_apart(apart);
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace peerlane::test

int main(int argc, char** argv) {
  using peerlane::test::Process;
  return argc == 2 && argv[1] == Process::flag ? Process::serve() : peerlane::test::run_tests(argc, argv);
}
