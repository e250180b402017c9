#include <map>
#include <random>

#include "dumps.hpp"

namespace peerlane::test {
namespace {

std::string with_spaces(std::string_view text) {
  return each_line(text, [](const std::string& line) {
    std::string wide;
    for (const char c : line) wide += c == '\t' ? std::string(8 - wide.size() % 8, ' ') : std::string(1, c);
    return wide;
  });
}

std::string wrapped(std::string_view text, std::size_t width) {
  return each_line(with_spaces(text), [&](std::string line) {
    for (std::size_t at = width; at < line.size(); at += width + 1) line.insert(at, "\n");
    return line;
  });
}

/// As an editor does it: between words, and without the blanks at the ends of lines.
std::string word_wrapped(std::string_view text, std::size_t width) {
  return each_line(with_spaces(text), [&](std::string rest) {
    std::string lines;
    while (rest.size() > width) {
      const std::size_t end = rest.rfind(' ', width - 1) + 1;
      lines.append(rest, 0, rest.find_last_not_of(' ', end - 1) + 1).push_back('\n');
      rest.erase(0, end);
    }
    return lines + rest;
  });
}

/// Two GPUs, each with those affinities.
std::string pair_with(const std::string& first, const std::string& second) {
  return std::string("\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\nGPU0\t X \tNV18\t")
      .append(first)
      .append("\nGPU1\tNV18\t X \t")
      .append(second)
      .append("\n");
}

std::string prefixed(std::string_view text, const std::string& prefix) {
  return each_line(text, [&](const std::string& line) { return prefix + line; });
}

std::string utf16(std::string_view text, bool little_endian) {
  std::string bytes;
  for (const char c : text) bytes += little_endian ? std::string{c, 0} : std::string{0, c};
  return bytes;
}

std::map<std::string, std::string> pastes_of(const std::string& text) {
  return {
      {"CRLF", replaced(text, "\n", "\r\n")},
      {"CR", replaced(text, "\n", "\r")},
      {"BOM", "\xef\xbb\xbf" + text},
      {"UTF-16", "\xff\xfe" + utf16(text, true)},
      {"UTF-16BE", "\xfe\xff" + utf16(text, false)},
      {"UTF-16 unmarked", utf16(text, true)},
      {"spaces", with_spaces(text)},
      {"NBSP", replaced(with_spaces(text), " ", "\u00a0")},
      {"Latin-1 NBSP", replaced(with_spaces(text), " ", "\xa0")},
      {"colours", replaced(text, "GPU", "\x1b[1;4m\x1b[KGPU\x1b[m")},
      {"lost escapes", replaced(text, "GPU", "\ufffd[4mGPU")},
      {"window title", "\x1b]0;me@box: ~\ame@box:~$ nvidia-smi\n" + text + "me@box:~$ "},
      {"quoted", prefixed(text, ">> ")},
      {"log", prefixed(text, "[2031-01-02 03:04:05,678] INFO node7 ")},
      {"srun", prefixed(text, "0: ")},
      {"mpirun", prefixed(text, "[1,0]<stdout>:")},
      {"double spacing", replaced(text, "\n", "\n\n")},
      {"one line", replaced(text, "\n", " ")},
      {"a JSON string", "{\"out\": \"" + replaced(replaced(text, "\n", "\\n"), "\t", "\\t") + "\"}"},
      {"twice", text + text},
      {"a report", "GPU1 SYS is slow, GPU0 and GPU1 too.\n```\n" + text +
                       "```\nGPU0 X GPU1 hangs; NIC0 PIX ok. Link 1: see above\nGPU 0: some model\n"},
  };
}

TEST(SmiMatrix, GivesDevicesClassesAndAffinities) {
  const Topology machine = Topology::parse(bridged_matrix());
  ASSERT_EQ(machine.gpus().size(), 4U);
  ASSERT_EQ(machine.nics().size(), 2U);
  EXPECT_EQ(class_of(machine, "GPU0", "GPU1"), "NV12");
  EXPECT_EQ(machine.link("GPU0", "GPU1").link_class, LinkClass::nvlink);
  EXPECT_EQ(machine.link("GPU0", "GPU1").pcie_class, LinkClass::unknown);
  EXPECT_EQ(class_of(machine, "1", "cuda:2"), "SYS");
  EXPECT_EQ(class_of(machine, "mlx5_0", "gpu1"), "PXB");
  EXPECT_EQ(class_of(machine, "GPU3", "NIC1"), "NODE");
  EXPECT_EQ(class_of(machine, "GPU3", "GPU3"), "X");
  EXPECT_EQ(machine.gpus()[2].cpus, "14-27,42-55");
  EXPECT_EQ(machine.gpus()[2].numa_node, 1);
  EXPECT_EQ(machine.nics()[1].numa_node, 1);
  EXPECT_EQ(machine.gpus()[2].name, "");
  EXPECT_EQ(machine.link("GPU0", "GPU2").peer_access, PeerStatus::unknown);
  EXPECT_THROW(machine.link("GPU0", "GPU4"), std::invalid_argument);
}

TEST(Pastes, GiveTheCleanResult) {
  for (const std::string& text : {bridged_matrix(), uniform_matrix(3, "CNS"),
                                  link_status(2, "NVIDIA A30", {"25 GB/s", "<inactive>"})}) {
    const Topology clean = Topology::parse(text);
    for (const auto& [name, paste] : pastes_of(text)) {
      EXPECT_NO_THROW(EXPECT_EQ(Topology::parse(paste).to_json(), clean.to_json()) << name) << name;
    }
  }
}

TEST(Pastes, OfAMatrixMayBeReshaped) {
  const std::string text = bridged_matrix();
  const Topology clean = Topology::parse(text);
  EXPECT_EQ(Topology::parse(text.substr(1)), clean);
  EXPECT_EQ(Topology::parse(text.substr(text.find('\n'))), clean) << "no header";
  EXPECT_EQ(Topology::parse(replaced(text, "SYS", "SOC")), clean);
  EXPECT_EQ(Topology::parse(replaced(text, "-", "\u2013")), clean);
  EXPECT_EQ(Topology::parse(replaced(replaced(text, "\t", " | "), "ID\n", "ID |\n|---|:-:|\n")), clean);
  EXPECT_EQ(Topology::parse(replaced(text, "\nGPU2\t", "\nwarning: disk is full\nGPU2\t")), clean);
  for (const std::size_t width : {43, 48, 51, 60, 63, 64, 72, 80}) {
    EXPECT_EQ(Topology::parse(wrapped(text, width)).to_json(), clean.to_json()) << width;
  }
}

TEST(SmiMatrix, JoinsNoWordsThatAnEditorWrapped) {
  for (const std::string& text : {bridged_matrix(), pair_with("0-9\t0\t\tN/A", "10-19\t1\t\tN/A"),
                                  pair_with("0-59\t0\t\t2", "60-119\t1\t\t10")}) {
    const std::vector<Gpu> clean = Topology::parse(text).gpus();
    for (std::size_t width = 30; width < 100; ++width)
      EXPECT_EQ(Topology::parse(word_wrapped(text, width)).gpus(), clean) << word_wrapped(text, width);
  }
}

TEST(SmiMatrix, GuessesNoAffinityThatWrappingLeavesOpen) {
  // These are CPUs 0-3 of node 1, or else CPUs 0-31 of no node.
  const Topology machine =
      Topology::parse("        GPU0    CPU\nAffinity\nNUMA Affinity\nGPU0     X       0-3\n1\n");
  EXPECT_EQ(machine.gpus().at(0).cpus, "");
  EXPECT_EQ(machine.gpus().at(0).numa_node, std::nullopt);
  EXPECT_TRUE(has_note(machine, "two ways"));
}

TEST(SmiMatrix, TakesOlderDriversColumns) {
  const Topology machine = Topology::parse(
      "\tGPU0\tmlx5_1\thfi1_0\tCPU Affinity\nGPU0\t X \tPSB\tSOC\t0-7\nmlx5_1\tPSB\t X "
      "\tSOC\nhfi1_0\tSOC\tSOC\t X\n");
  EXPECT_EQ(class_of(machine, "GPU0", "mlx5_1"), "PIX");
  EXPECT_EQ(class_of(machine, "GPU0", "hfi1_0"), "SYS");
  EXPECT_EQ(machine.gpus()[0].numa_node, std::nullopt);
}

TEST(SmiMatrix, LeavesBlankOrClippedAffinitiesUnknown) {
  const Gpu lone =
      Topology::parse("\tGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\nGPU0\t X \t\t0\t\tN/A\n")
          .gpus()
          .at(0);
  EXPECT_EQ(lone.cpus, "");
  const Topology clipped =
      Topology::parse(replaced(replaced(bridged_matrix(), "\t0-13", "\t-13"), "\t14-", "\t4-"));
  EXPECT_EQ(clipped.gpus()[3].cpus, "");
  EXPECT_TRUE(has_note(clipped, "affinities"));
}

TEST(SmiMatrix, TellsAnNvSwitchByTheNumberOfLinks) {
  EXPECT_EQ(Topology::parse(uniform_matrix(8, "NV12")).link("0", "7").link_class, LinkClass::nvswitch);
  EXPECT_EQ(Topology::parse(uniform_matrix(4, "NV6")).link("0", "3").link_class, LinkClass::nvlink);
}

TEST(SmiMatrix, MendsACutFromTheOtherHalf) {
  const std::string text = uniform_matrix(3, "NV18");
  EXPECT_EQ(Topology::parse(text.substr(0, text.rfind("GPU2"))), Topology::parse(text));
  EXPECT_EQ(Topology::parse(replaced(text, "NV18\n", "NV1\n")), Topology::parse(text));
  const std::string whole = bridged_matrix();
  const Topology cut = Topology::parse(whole.substr(0, whole.find("\nNIC0")));
  EXPECT_EQ(class_of(cut, "NIC1", "GPU2"), "NODE");
  EXPECT_EQ(class_of(cut, "NIC0", "NIC1"), "unknown");
  EXPECT_TRUE(has_note(cut, "cut"));
}

TEST(SmiMatrix, RefusesWhatIsAmbiguous) {
  const std::string text = bridged_matrix();
  EXPECT_TRUE(refused({replaced(text, "GPU1\tNV12\t X \tSYS", "GPU1\tNV12\t X ")}, {"a, line 3", "5 cells"}));
  EXPECT_TRUE(refused({replaced(text, "GPU1\tNV12\t X ", "GPU1\tNV4\t X ")}, {"line 3", "NV4", "NV12"}));
  EXPECT_TRUE(refused({replaced(text, "GPU1\tNV12\t X ", "GPU1\t X \tNV12")}, {"line 3", "out of place"}));
  EXPECT_TRUE(refused({replaced(text, "GPU1\tNV12\t X ", "GPU1\tWARP\t X ")}, {"line 3", "'WARP'"}));
  EXPECT_TRUE(refused({replaced(text, "PXB\tSYS\t0", "OK\tSYS\t0")}, {"line 2", "mixes"}));
  EXPECT_TRUE(refused({text.substr(0, text.find("\nGPU2"))}, {"line 3", "cut short", "GPU2 to GPU3"}));
  EXPECT_TRUE(refused({"\n" + text.substr(0, text.find('\n'))}, {"line 2", "no row"}));
  EXPECT_TRUE(refused({"  GPU0  GPU1\nGPU0  0  XGMI\nGPU1  XGMI  0\n"}, {"found no topology"}));
  EXPECT_TRUE(refused({" \n"}, {"a: it is empty"}));
  EXPECT_TRUE(refused({"\nbash: nvidia-smi: command not found\n"}, {"line 2", "topo -m"}));
}

TEST(SmiPeerTable, TakesItsCapabilityFromTheCommand) {
  const Topology machine =
      Topology::parse("$ nvidia-smi topo -p2p r\n" + uniform_matrix(2, "CNS") +
                      "$ nvidia-smi topo -p2p w\n\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tDR\tX\n");
  EXPECT_EQ(machine.link("0", "1").peer_read, PeerStatus::chipset_not_supported);
  EXPECT_EQ(machine.link("0", "1").peer_access, PeerStatus::ok);
  EXPECT_EQ(machine.link("1", "0").peer_write, PeerStatus::disabled_by_registry);
  EXPECT_EQ(machine.link("1", "0").peer_access, PeerStatus::chipset_not_supported);
  EXPECT_EQ(class_of(machine, "0", "1"), "unknown");

  const Link unnamed = Topology::parse(uniform_matrix(2, "GNS")).link("0", "1");
  EXPECT_EQ(unnamed.peer_access, PeerStatus::gpu_not_supported);
  EXPECT_EQ(unnamed.peer_read, PeerStatus::unknown);
  EXPECT_EQ(Topology::parse("topo -p2p n\n" + uniform_matrix(2, "NS")).link("0", "1").peer_access,
            PeerStatus::unknown);
  EXPECT_EQ(class_of(Topology::parse("topo -p2p n\n" + uniform_matrix(2, "OK")), "0", "1"), "NVLink");
}

TEST(SmiPeerTable, TakesTheWorseOfTwoThatMayBeOfOneCapability) {
  const std::string yes = uniform_matrix(2, "OK");
  const std::string no = uniform_matrix(2, "CNS");
  const std::string command = "$ nvidia-smi topo -p2p r\n";
  for (const auto& dumps : {std::vector{yes, no}, {no, yes}, {no, command + yes}, {yes, command + no}}) {
    const Topology machine = combined(dumps);
    EXPECT_EQ(machine.link("0", "1").peer_access, PeerStatus::chipset_not_supported);
    EXPECT_TRUE(has_note(machine, "the worse"));
    EXPECT_EQ(Topology::parse(machine.to_json()), machine);
  }
  EXPECT_TRUE(combined({yes, command + yes}).notes().empty());
  EXPECT_TRUE(
      refused({uniform_matrix(2, "PHB"), command + no, command + yes}, {"c, line 2", "see b, line 2"}));
}

TEST(SmiNvLink, GivesStatesRatesAndCounters) {
  const Topology machine = Topology::parse(
      link_status(5, "NVIDIA H100 NVL", {"26.562 GB/s", "<inactive>", "26,562 GB/s"}) +
      link_status(5, "NVIDIA H100 NVL", {}) +
      "Link 0: Replay Errors: 0\nLink 2: CRC Errors: 81\nLink 2: Malformed packet Errors: 3\nLink 2: Tx "
      "packets: 9\n"
      "Link 2: Effective BER: 15e-255\nLink 0: Data Tx: 77 KiB\nLink 0, P2P is supported: true\n"
      "Link 0: Remote Device 00000000:C4:00.0: Link 7\n");
  const Gpu& gpu = machine.gpus().at(0);
  EXPECT_EQ(gpu.id, "GPU5");
  EXPECT_EQ(gpu.name, "NVIDIA H100 NVL");
  EXPECT_EQ(machine.device(uuid_of(5)).id, "GPU5");
  ASSERT_EQ(gpu.nvlinks.size(), 3U);
  EXPECT_EQ(gpu.nvlinks[0].far_bus_id, "0000:c4:00.0");
  EXPECT_EQ(gpu.nvlinks[1].active, false);
  EXPECT_EQ(gpu.nvlinks[2].errors,
            (std::map<std::string, std::uint64_t>{{"crc", 81}, {"malformed_packet", 3}}));
  EXPECT_EQ(machine.nvlink_gb_per_s("GPU5"), 53.124);
}

TEST(SmiNvLink, InventsNoTotal) {
  const std::string heading = link_status(0, "NVIDIA A30", {});
  EXPECT_EQ(
      Topology::parse(heading + "NVML: Unable to retrieve NVLink information as all links are inActive\n")
          .nvlink_gb_per_s("0"),
      0);
  EXPECT_EQ(Topology::parse(heading).nvlink_gb_per_s("0"), std::nullopt);
  EXPECT_EQ(Topology::parse(heading + "Link 0: 25 GB/s\n...\nLink 3: 25 GB/s\n").nvlink_gb_per_s("0"),
            std::nullopt);
  EXPECT_EQ(Topology::parse(heading + "Link 0: 25 GB/s\nLink 1:\n").nvlink_gb_per_s("0"), std::nullopt);
}

TEST(SmiNvLink, KeepsGpusWithOneBlankedUuidApart) {
  const std::string text =
      link_status(0, "A", {"25 GB/s"}) + replaced(link_status(1, "A", {"25 GB/s"}), uuid_of(1), uuid_of(0));
  EXPECT_EQ(Topology::parse(text).gpus().size(), 2U);
}

TEST(SmiNvLink, RefusesLinksWithoutTheirGpu) {
  EXPECT_TRUE(refused({"\nLink 0: 25 GB/s\n"}, {"line 2", "no GPU"}));
  EXPECT_TRUE(refused({link_status(0, "A", {"25 GB/s"}) + "...\nLink 0: 25 GB/s\n"}, {"line 4", "missing"}));
  EXPECT_TRUE(refused({link_status(0, "A", {"2x5 GB/s"})}, {"line 2", "'2x5'"}));
}

TEST(DamagedDumps, AreReadOrRefusedAndNothingElse) {
  std::mt19937 random(7);
  const std::string json = Topology::parse(bridged_nccl()).to_json();
  for (const std::string& whole : {bridged_matrix(), link_status(0, "A", {"25 GB/s", "CRC Errors: 1"}),
                                   bridged_nccl(), bridged_hwloc(), json}) {
    for (int round = 0; round < 40; ++round) {
      std::string text = whole;
      const std::size_t at = random() % text.size();
      text.replace(at, random() % 12, whole.substr(random() % whole.size(), random() % 12));
      try {
        const Topology machine = Topology::parse(text);
        EXPECT_EQ(Topology::parse(machine.to_json()), machine) << text;
      } catch (const std::invalid_argument& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("the text, line ")) << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace peerlane::test
