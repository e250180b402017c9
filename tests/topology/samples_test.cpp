// Dumps of real machines, from the folder that PEERLANE_TOPOLOGY_SAMPLES names. Its subfolders hold the
// dumps, and its expected.json the numbers of devices and some classes.

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "dumps.hpp"

namespace peerlane::test {
namespace {

class Samples : public testing::Test {
 protected:
  void SetUp() override {
    const char* name = std::getenv("PEERLANE_TOPOLOGY_SAMPLES");
    if (name == nullptr) GTEST_SKIP() << "PEERLANE_TOPOLOGY_SAMPLES is not set";
    folder_ = name;
  }

  std::filesystem::path folder_;
};

TEST_F(Samples, GiveWhatIsExpected) {
  const auto files = nlohmann::json::parse(std::ifstream(folder_ / "expected.json")).at("files");
  ASSERT_FALSE(files.empty());
  for (const auto& file : files.items()) {
    SCOPED_TRACE(file.key());
    const Topology machine = Topology::load(folder_ / file.key());
    EXPECT_EQ(machine.gpus().size(), file.value().at("gpus").get<std::size_t>());
    EXPECT_EQ(machine.nics().size(), file.value().at("nics").get<std::size_t>());
    for (const auto& check : file.value().at("checks")) {
      const std::string found =
          class_of(machine, check.at("a").get<std::string>(), check.at("b").get<std::string>());
      const auto allowed = check.at("link").get<std::string>();  // Such as "PHB|NODE".
      EXPECT_NE(("|" + (allowed == "SOC" ? "SYS" : allowed) + "|").find("|" + found + "|"), std::string::npos)
          << check.dump() << " is " << found;
    }
  }
}

TEST_F(Samples, AllLoadAndSurviveSaving) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_)) {
    if (!entry.is_regular_file() || std::filesystem::equivalent(entry.path().parent_path(), folder_))
      continue;
    const Topology machine = Topology::load(entry.path());
    EXPECT_EQ(Topology::parse(machine.to_json()), machine) << entry.path();
  }
}

}  // namespace
}  // namespace peerlane::test
