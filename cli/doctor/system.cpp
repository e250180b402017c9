#include "doctor/system.hpp"

#include <endian.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <sstream>

namespace peerlane::cli {
namespace {

namespace fs = std::filesystem;

/// What follows `start` on the first line that has it.
std::optional<std::string> rest_of_line(const fs::path& path, std::string_view start = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return std::nullopt;
}

template <class Number>
std::optional<Number> number_in(const fs::path& path) {
  Number number{};
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// From text such as "16.0 GT/s PCIe".
std::optional<int> generation_in(const fs::path& path) {
  constexpr std::array rates{2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  const auto found = std::ranges::find(rates, number_in<double>(path).value_or(0));
  return found == rates.end() ? std::nullopt : std::optional<int>(found - rates.begin() + 1);
}

/// A device without a link, or one that does not answer, shows 0, 63 or 255.
std::optional<int> width_in(const fs::path& path) {
  const int width = number_in<int>(path).value_or(0);
  return width >= 1 && width <= 32 ? std::optional(width) : std::nullopt;
}

/// Unlike "pci0000:00", which is a host bridge.
bool is_bus_id(std::string_view name) { return std::ranges::count(name, ':') == 2; }

}  // namespace

bool System::is_virtual_machine() const {
  const std::string flags = rest_of_line(root_ / "proc/cpuinfo", "flags").value_or("") + " ";
  // Arm has no such flag.
  const std::string product = rest_of_line(root_ / "sys/class/dmi/id/product_name").value_or("");
  return flags.find(" hypervisor ") != std::string::npos ||
         product.find("Virtual Machine") != std::string::npos ||
         rest_of_line(root_ / "sys/class/dmi/id/sys_vendor") == "QEMU";
}

bool System::has_module(std::string_view name) const { return is_there(root_ / "sys/module" / name); }

std::vector<std::string> System::rdma_devices() const {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(root_ / "sys/class/infiniband", ignored))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::optional<ResourceLimit> System::limit(std::string_view name) const {
  std::istringstream words(rest_of_line(root_ / "proc/self/limits", name).value_or(""));
  const auto read = [&](std::uint64_t& value) {
    std::string word;
    words >> word;
    value = ResourceLimit::unlimited;
    return word == "unlimited" || std::istringstream(word) >> value;
  };
  ResourceLimit limit;
  return read(limit.soft) && read(limit.hard) ? std::optional(limit) : std::nullopt;
}

std::optional<int> System::ptrace_scope() const {
  return number_in<int>(root_ / "proc/sys/kernel/yama/ptrace_scope");
}

fs::path System::device(std::string_view bus_id) const {
  // An unknown bus id must not name the folder of all devices.
  return root_ / "sys/bus/pci/devices" / (bus_id.empty() ? "unknown" : bus_id);
}

std::optional<std::vector<std::string>> System::ports_above(std::string_view bus_id) const {
  std::error_code error;
  fs::path folder = fs::canonical(device(bus_id), error);
  if (error) return std::nullopt;
  std::vector<std::string> ports;
  while (is_bus_id((folder = folder.parent_path()).filename().native())) ports.push_back(folder.filename());
  std::ranges::reverse(ports);
  return ports;
}

PcieLink System::pcie_link(std::string_view bus_id) const {
  const fs::path folder = device(bus_id);
  return {.generation = generation_in(folder / "current_link_speed"),
          .width = width_in(folder / "current_link_width"),
          .max_generation = generation_in(folder / "max_link_speed"),
          .max_width = width_in(folder / "max_link_width"),
          .gb_per_s = std::nullopt};
}

Iommu System::iommu(std::string_view bus_id) const {
  const fs::path group = device(bus_id) / "iommu_group";
  std::error_code ignored;
  // A sandbox may show the link, and not what it points to.
  if (!fs::is_symlink(group, ignored))
    return is_there(device(bus_id) / "config") ? Iommu::off : Iommu::unknown;
  const std::string type = rest_of_line(group / "type").value_or("");
  if (type == "identity") return Iommu::passes_through;
  return type.starts_with("DMA") ? Iommu::translates : Iommu::unknown;
}

bool System::is_behind_smmu(std::string_view bus_id) const {
  std::error_code ignored;
  return fs::read_symlink(device(bus_id) / "iommu", ignored).filename().native().starts_with("smmu");
}

std::optional<bool> System::acs_redirects(std::string_view bus_id) const {
  std::array<std::uint32_t, PCI_CFG_SPACE_EXP_SIZE / 4> config{};
  std::ifstream file(device(bus_id) / "config", std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(config.data()), sizeof config)) return std::nullopt;
  const auto word_at = [&](std::size_t offset) { return le32toh(config[offset / 4]) >> offset % 4 * 8; };

  std::size_t at = PCI_CFG_SPACE_SIZE;
  // The count ends a list that runs in a circle.
  for (std::size_t count = 0; count < config.size() && at + PCI_ACS_CTRL < sizeof config; ++count) {
    const std::uint32_t header = word_at(at);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
      return (word_at(at + PCI_ACS_CTRL) & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC)) != 0;
    at = PCI_EXT_CAP_NEXT(header);
    if (at < PCI_CFG_SPACE_SIZE) return false;
  }
  return std::nullopt;
}

}  // namespace peerlane::cli
