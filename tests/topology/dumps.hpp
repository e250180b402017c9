#pragma once

// Dumps of made-up machines, and ways to spoil them.

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/topology.hpp"

namespace peerlane::test {

/// `topo -m` of four GPUs on two sockets, bridged in pairs by 12 NVLinks, with a NIC on each socket.
std::string bridged_matrix();

/// NCCL's dump of that machine.
std::string bridged_nccl();

/// hwloc's, in format 2. GPUs 0 and 1 share a switch, and the NIC beside them is one switch further.
std::string bridged_hwloc();

/// `topo -m` of GPUs that all have that class to each other.
std::string uniform_matrix(int gpus, std::string_view cell);

/// `nvlink -s` for one GPU.
std::string link_status(int gpu, std::string_view name, const std::vector<std::string>& links);

std::string uuid_of(int gpu);

/// Fails the test if there is nothing to replace.
std::string replaced(std::string text, std::string_view part, std::string_view by);

std::string each_line(std::string_view text, const std::function<std::string(const std::string&)>& change);

std::string class_of(const Topology& topology, std::string_view a, std::string_view b);

Topology combined(const std::vector<std::string>& texts);

/// Whether the dumps, named "a", "b" and so on, are refused with a message that has all the words.
testing::AssertionResult refused(const std::vector<std::string>& texts,
                                 const std::vector<std::string>& words);

bool has_note(const Topology& topology, std::string_view part);

/// A folder that goes with this.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(std::string_view name, std::string_view text) const;

 private:
  std::filesystem::path path_;
};

}  // namespace peerlane::test
