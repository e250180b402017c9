#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace peerlane::topology {

/// Reads a file or a pipe to its end. Throws `Error` if it cannot.
std::string read_file(const std::filesystem::path& path);

/// The same for one that is open.
std::string read_to_end(int file, const std::string& name);

/// A file that is there already is replaced whole or not at all.
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace peerlane::topology
