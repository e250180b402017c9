// Dumps that are made to take long, or to smuggle text in.

#include <fmt/core.h>

#include "dumps.hpp"
#include "topology/limits.hpp"

namespace peerlane::test {
namespace {

namespace limits = topology::limits;

/// The pattern so many times, with the number of each for its "{}".
std::string repeated(std::string_view pattern, std::size_t count) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i);
  return text;
}

std::string nccl(const std::string& inside) { return "<system><cpu>" + inside + "</cpu></system>"; }
std::string hwloc(const std::string& inside) { return "<topology>" + inside + "</topology>"; }
std::string json(const std::string& members) {
  return R"({"format": "peerlane-topology", "version": 1, )" + members + "}";
}

/// One more than the limit of them.
std::string too_many(std::string_view pattern, const topology::Limit& limit) {
  return repeated(pattern, limit.most + 1);
}

testing::AssertionResult exceed(const std::vector<std::string>& texts, const topology::Limit& limit) {
  return refused(texts, {fmt::format("more than {} {}", limit.most, limit.what)});
}

TEST(Limits, AMachineMayHaveAsManyGpusAsTheLimitInEveryFormatAndNoMore) {
  const int most = static_cast<int>(limits::gpus.most);
  EXPECT_EQ(Topology::parse(uniform_matrix(most, "SYS")).gpus().size(), most);
  EXPECT_TRUE(exceed({uniform_matrix(most + 1, "SYS")}, limits::gpus));
  EXPECT_TRUE(exceed({too_many("GPU {}: A\n Link 0: 25 GB/s\n", limits::gpus)}, limits::gpus));
  EXPECT_TRUE(
      exceed({nccl(too_many(R"(<pci busid="{:x}:0:0.0" class="0x03"/>)", limits::gpus))}, limits::gpus));
  EXPECT_TRUE(
      exceed({hwloc(too_many(R"(<object type="PCIDev" pci_busid="{:x}:0:0.0" pci_type="0302 [10de:"/>)",
                             limits::gpus))},
             limits::gpus));
  EXPECT_TRUE(
      exceed({json(R"("gpus": [)" + too_many(R"({{"id": "{}"}},)", limits::gpus) + "{}]")}, limits::gpus));
}

TEST(Limits, OtherPartsOfAMachineAreCountedToo) {
  EXPECT_TRUE(exceed({nccl("<nic>" + too_many("<net/>", limits::devices) + "</nic>")}, limits::devices));
  EXPECT_TRUE(exceed({"GPU0" + too_many(" NIC{}", limits::devices) + "\nGPU0 X SYS\n"}, limits::devices));
  EXPECT_TRUE(exceed({hwloc(too_many(R"(<object type="Bridge" bridge_type="0-1"/>)", limits::switches))},
                     limits::switches));
  EXPECT_TRUE(exceed({hwloc(too_many(R"(<object type="NUMANode" os_index="{}"/>)", limits::numa_nodes))},
                     limits::numa_nodes));
  EXPECT_TRUE(
      exceed({"GPU 0: A\n" + too_many("Link 0: E{} Errors: 1\n", limits::counters)}, limits::counters));
  EXPECT_TRUE(
      exceed({json(R"("gpus": [{"id": ")" + too_many("a", limits::id_bytes) + "\"}]")}, limits::id_bytes));
  EXPECT_TRUE(exceed({link_status(0, too_many("a", limits::name_bytes), {"25 GB/s"})}, limits::name_bytes));
  EXPECT_TRUE(refused({json(R"("gpus": [{"id": "GPU0", "nvlinks": [{"index": 2147483647}]}])")},
                      {"NVLinks of one GPU"}));
  EXPECT_EQ(Topology::parse(R"(<system><cpu numaid="0" affinity="1)" + repeated(",0", 256) + "\"/></system>")
                .numa_nodes()
                .at(0)
                .cpus,
            "");
}

TEST(Limits, APairHasNoMoreNvLinksThanItsJsonMay) {
  // They lead to the other GPU's bus id, and are said to end at a switch as well.
  const auto gpu = [](int own, int other) {
    return fmt::format(
        R"(<pci busid="{}:0.0"><gpu><nvlink target="{}:0.0" count="100" tclass="0x068000"/></gpu></pci>)",
        own, other);
  };
  const Topology machine = Topology::parse(nccl(gpu(1, 2) + gpu(2, 1)));
  EXPECT_EQ(Topology::parse(machine.to_json()), machine);
}

TEST(Limits, RepeatingADumpCounts) {
  EXPECT_TRUE(exceed({too_many("GPU 0: A\n Link 127: ... 25 GB/s\n", limits::readings)}, limits::readings));
  EXPECT_TRUE(exceed({too_many(nccl(""), limits::readings)}, limits::readings));
  const std::string nics = nccl("<nic>" + repeated("<net/>", 16) + "</nic>");
  EXPECT_TRUE(exceed({repeated(nics, limits::listed_devices.most / 16), nics}, limits::listed_devices));
}

TEST(Limits, NestingAndLongListsAreRefusedBeforeTheyAreBuilt) {
  constexpr std::size_t deep = 100'000;
  EXPECT_TRUE(
      exceed({json(R"("a": )" + std::string(deep, '[') + std::string(deep, ']') + R"(, "b": 1, "c": 2)")},
             limits::json_depth));
  EXPECT_TRUE(
      exceed({json(too_many(R"("{}": 0, )", limits::json_members) + R"("z": 0)")}, limits::json_members));
  EXPECT_TRUE(exceed({json(R"("notes": [)" + too_many(R"("{}", )", limits::json_items) + R"("z"])")},
                     limits::json_items));
  EXPECT_TRUE(exceed({hwloc(repeated("<object>", deep) + repeated("</object>", deep))}, limits::xml_depth));
}

/// Each would take hours if its reader looked at all the text for every word, so the suite's time limit
/// tells.
TEST(Limits, EndlessLinesTakeNoLongerThanTheirLength) {
  constexpr std::size_t many = 200'000;
  EXPECT_TRUE(exceed({repeated("GPU0 SYS and ", many)}, limits::looks));
  EXPECT_TRUE(refused({repeated("1,", many) + "1"}, {"found no topology"}));
  EXPECT_TRUE(refused({repeated(R"("peerlane-topology" )", many)}, {"found no topology"}));
  EXPECT_TRUE(refused({repeated("a GPU0 ", many) + "\nGPU0"}, {"found no topology"}));
}

TEST(Text, FromADumpIsPrintable) {
  const std::string in_xml = "a&#27;]0;b&#7;\xff\xc2\x9b";
  const std::string shown = "a?]0;b????";
  EXPECT_EQ(Topology::parse(replaced(bridged_nccl(), "mlx5_0", in_xml)).nics()[0].name, shown);
  const Topology machine = Topology::parse(
      replaced(replaced(bridged_hwloc(), "NVIDIA A100 80GB PCIe", in_xml), "fabric0", in_xml));
  EXPECT_EQ(machine.gpus()[0].name, shown);
  EXPECT_EQ(machine.nics()[0].interface, shown);

  const Topology saved =
      Topology::parse(json(R"("gpus": [{"id": "a\u001bc", "bus_id": "\n"}, {"id": "b"}], "notes": ["\u009b"],
    "links": {"a\u001bc": {"b": {"class": "PIX", "read_fault": "\u0007"}}})"));
  EXPECT_EQ(saved.gpus()[0].id + saved.gpus()[0].bus_id + saved.notes()[0], "a?c???");
  EXPECT_EQ(saved.route("a?c", "b", 1).reasons.at(1), "not direct: ?");
}

TEST(Text, ThatLooksLikeDamageSurvivesTheJson) {
  const Topology machine =
      Topology::parse(replaced(bridged_nccl(), "mlx5_0", "&#35;011 &#92;e&#91;0m &#38;nbsp; {&quot;"));
  EXPECT_EQ(machine.nics()[0].name, R"(#011 \e[0m &nbsp; {")");
  EXPECT_EQ(Topology::parse(machine.to_json()), machine);
}

TEST(Ids, NameTheirOwnDevicesWhateverTheyLookLike) {
  const Topology machine =
      Topology::parse(json(R"("gpus": [{"id": "GPU0"}, {"id": "gpu0"}], "nics": [{"id": "0"}])"));
  for (const char* id : {"GPU0", "gpu0", "0"}) EXPECT_EQ(machine.device(id).id, id);
  EXPECT_TRUE(refused({json(R"("gpus": [{"id": "a"}])"), json(R"("nics": [{"id": "a"}])")},
                      {"another kind of device"}));
}

TEST(Switches, CannotLieBelowThemselves) {
  const Topology machine = Topology::parse(
      json(R"("switches": [{"id": "a", "bus_id": "1"}, {"id": "b", "bus_id": "1", "parent": "a"}])"));
  EXPECT_EQ(machine.switches().at(0).parent, "");
}

}  // namespace
}  // namespace peerlane::test
