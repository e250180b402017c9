#include "dumps.hpp"
#include "peerlane/error.hpp"

namespace peerlane::test {
namespace {

/// As the first release wrote it. It must stay readable.
constexpr std::string_view version_1 = R"({
  "gpus": [{"id": "GPU0", "cuda_index": 1, "pcie": {"max_generation": 5, "width": 8}, "added_later": [1]},
           {"id": "GPU1", "cuda_index": 0, "nvlink_domain": {"cluster": "c", "clique": 4}}],
  "format": "peerlane-topology", "version": 1, "discovered": true,
  "links": {"GPU0": {"GPU1": {"class": "NV18", "nvswitch": true, "pcie_class": "PXB", "peer_access": "ok"}}},
  "measurements": [{"src": "GPU0", "dst": "GPU1", "route": "direct", "nbytes": 8, "gb_per_s": 361.5}]
})";

TEST(Json, ReadsVersionOne) {
  const Topology machine = Topology::parse("$ cat saved.json\n" + std::string(version_1) + "$");
  EXPECT_EQ(machine.device("cuda:0").id, "GPU1");
  EXPECT_EQ(machine.gpus()[0].pcie.width, 8);
  EXPECT_EQ(machine.gpus()[1].nvlink_domain, (NvLinkDomain{"c", 4}));
  const Link link = machine.link("GPU0", "GPU1");
  EXPECT_EQ(link.link_class, LinkClass::nvswitch);
  EXPECT_EQ(link.nvlinks, 18);
  EXPECT_EQ(link.pcie_class, LinkClass::pxb);
  EXPECT_EQ(link.peer_access, PeerStatus::ok);
  EXPECT_EQ(link.bandwidth->gb_per_s, 361.5);
}

TEST(Json, HasTheClassAndAMarkedEstimateOfEachPair) {
  const std::string json =
      replaced(replaced(Topology::parse(uniform_matrix(2, "NV12")).to_json(), " ", ""), "\n", "");
  EXPECT_NE(json.find(R"("links":{"GPU0":{"GPU1":{"class":"NV12","gb_per_s":274.0,"estimate":true,)"),
            std::string::npos)
      << json;
}

TEST(Json, KeepsEverythingThroughAFile) {
  Topology machine =
      combined({bridged_hwloc(), bridged_nccl(), "topo -p2p a\n" + uniform_matrix(4, "NS"),
                link_status(0, "A", {"25 GB/s", "<inactive>", "CRC Errors: 18446744073709551615"})});
  machine.record({.src = "3",
                  .dst = "0",
                  .route = RouteKind::relay,
                  .both_ways = true,
                  .nbytes = 5,
                  .gb_per_s = 1.0 / 3});
  const Scratch scratch;
  const auto file = scratch.write("machine.txt", "older contents");
  std::filesystem::create_symlink(file, scratch.path() / "link");
  machine.save(scratch.path() / "link");
  EXPECT_EQ(Topology::load(file), machine);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 2);
  EXPECT_EQ(Topology::parse(Topology().to_json()), Topology());
}

TEST(Json, RefusesWhatItCannotTrust) {
  const auto changed = [](std::string_view part, std::string_view by) {
    return replaced(std::string(version_1), part, by);
  };
  EXPECT_TRUE(refused({changed("\"version\": 1", "\"version\": 2")}, {"version 2", "update peerlane"}));
  EXPECT_TRUE(refused({changed("\"width\": 8", "\"width\": \"x8\"")}, {"gpus[0].pcie.width"}));
  EXPECT_TRUE(refused({changed("\"id\": \"GPU1\"", "\"id\": \"GPU0\"")}, {"'GPU0'", "exactly one"}));
  EXPECT_TRUE(refused({changed("{\"GPU1\": {", "{\"GPU9\": {")}, {"links.GPU0.GPU9"}));
  EXPECT_TRUE(refused({changed("NV18", "WARP")}, {"'WARP'"}));
  EXPECT_TRUE(refused({changed("PXB", "X")}, {"pcie_class", "a class of PCIe"}));
  EXPECT_TRUE(refused({changed("361.5", "-1")}, {"measurements[0].gb_per_s"}));
  EXPECT_TRUE(refused({changed("\"nvswitch\": true,", "\"nvswitch\": true")}, {"line 5", "damaged"}));
  EXPECT_TRUE(refused({R"({"gpus": []})"}, {"not peerlane's"}));
}

TEST(Files, ThatCannotBeUsedAreErrors) {
  const Scratch scratch;
  EXPECT_THROW(Topology::load(scratch.path() / "missing"), Error);
  EXPECT_THROW(Topology::load(scratch.path()), Error);
  EXPECT_THROW(Topology().save(scratch.path() / "missing" / "machine.json"), Error);
  EXPECT_THROW(Topology::load(std::vector<std::filesystem::path>{}), std::invalid_argument);
}

}  // namespace
}  // namespace peerlane::test
