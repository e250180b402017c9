#include "bench/machine.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string_view>

#include "bench/gpu.hpp"
#include "os/process.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

/// The rest of the first line that starts with `key`, less any separator.
std::optional<std::string> read_field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return std::nullopt;
}

std::optional<std::uint64_t> read_number(const fs::path& path, std::string_view key = "") {
  const std::optional<std::string> text = read_field(path, key);
  if (!text || text->find_first_of("0123456789") != 0) return std::nullopt;
  return std::stoull(*text);
}

/// What a control group has left. File pages do not count as used, since the kernel can drop them.
std::uint64_t room_in(const fs::path& group, const char* limit_file, const char* used_key) {
  const std::uint64_t limit = read_number(group / limit_file).value_or(unlimited);
  return limit - std::min(limit, read_number(group / "memory.stat", used_key).value_or(0));
}

std::uint64_t free_host_bytes() {
  std::uint64_t free = read_number("/proc/meminfo", "MemAvailable").value_or(unlimited / kib) * kib;
  // A container sees the whole machine in /proc/meminfo.
  free = std::min(free, room_in("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "));
  fs::path group = "/sys/fs/cgroup";
  for (const fs::path& level : fs::path(read_field("/proc/self/cgroup", "0::").value_or("/"))) {
    group /= level.relative_path();
    free = std::min(free, room_in(group, "memory.max", "anon "));
  }
  return free;
}

}  // namespace

Machine describe_machine(std::optional<Device> device) {
  utsname system{};
  uname(&system);
  Machine machine;
  machine.device = device ? *device : (gpu_count() > 0 ? Device::cuda() : Device::cpu());
  machine.cpu = read_field("/proc/cpuinfo", "model name").value_or(system.machine);
  machine.cores = os::usable_cores();
  machine.kernel = fmt::format("{} {}", system.sysname, system.release);
  machine.free_host_bytes = machine.free_device_bytes = free_host_bytes();
  if (machine.device.is_cuda()) {
    const Gpu gpu(machine.device.index());
    machine.gpu = gpu.name();
    machine.free_device_bytes = gpu.free_bytes();
  }
  return machine;
}

}  // namespace peerlane::cli
