#pragma once

// How the tables and the picture put a fact. What is unknown gives an empty string.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/topology.hpp"

namespace peerlane::cli {

/// Such as "1 NIC" or "8 NICs".
std::string counted(std::size_t count, std::string_view noun);

/// Leaves out the parts that are empty.
std::string joined(const std::vector<std::string>& parts, std::string_view separator);

/// Such as "8 × NVIDIA H100", or "4 GPUs" if their names are unknown.
std::string describe_gpus(const std::vector<Gpu>& gpus);

/// What the link can do, such as "Gen4 x16", or "Gen4 x8 of x16" if it is narrowed.
std::string describe(const PcieLink& link);

/// In GB/s, without the unit. An estimate begins with "~".
std::string describe(const std::optional<Bandwidth>& bandwidth);

/// In whole GiB, if it is that much.
std::string describe_memory(std::optional<std::uint64_t> bytes);

/// Such as "12 up, 1 down".
std::string describe_nvlinks(const peerlane::Gpu& gpu);

/// True if the driver is known to refuse peer access.
bool is_refused(const Link& link);

}  // namespace peerlane::cli
