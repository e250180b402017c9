#include <fmt/core.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

namespace fs = std::filesystem;

/// The one that came with this command: by `cmake --install`, in a wheel, or in a build folder.
std::string find_plugin() {
  constexpr const char* name = "libnccl-net-peerlane.so";
  const fs::path commands = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* folder : {PEERLANE_LIBRARIES_FROM_COMMANDS, "../lib", "../plugins/nccl"}) {
    if (const fs::path plugin = commands / folder / name; fs::exists(plugin)) return fs::canonical(plugin);
  }
  throw Error(fmt::format("there is no {} in {}; install peerlane again, with the plugin", name,
                          (commands / PEERLANE_LIBRARIES_FROM_COMMANDS).lexically_normal().string()));
}

std::map<std::string, std::string> variables() {
  const std::string plugin = find_plugin();
  if (plugin.find(',') != std::string::npos)
    throw Error(fmt::format("NCCL would split {} at its comma; install peerlane elsewhere", plugin));
  return {{"NCCL_NET_PLUGIN", plugin},
          // Otherwise NCCL would quietly take its own sockets if the plugin failed.
          {"NCCL_NET", "peerlane"},
          // Otherwise NCCL 2.28 would forget the plugin once its last communicator is destroyed.
          {"NCCL_NET_PLUGIN_REF_COUNT", "1"}};
}

std::string for_a_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-", c) != nullptr;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) c == '\'' ? quoted += "'\\''" : quoted += c;
  return quoted + '\'';
}

}  // namespace

void add_nccl_env_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("nccl-env", "Print the variables that make NCCL use peerlane");
  const auto json = std::make_shared<bool>();
  command.add_flag("--json", *json, "Print JSON instead of a shell's commands");
  command.callback([json] {
    if (*json) return fmt::print("{}\n", nlohmann::json(variables()).dump(2));
    for (const auto& [name, value] : variables()) fmt::print("export {}={}\n", name, for_a_shell(value));
  });
}

}  // namespace peerlane::cli
