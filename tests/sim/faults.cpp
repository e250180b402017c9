#include "faults.hpp"

#include <cstdlib>
#include <sstream>
#include <string>

#include "chassis.hpp"

namespace peerlane::sim {

Faults::Faults(std::string_view list) {
  for (const std::string& entry : split(list, ',')) {
    const std::vector<std::string> parts = split(entry, ':');
    if (parts.size() != 2 || !add(parts[0], parts[1])) reject_setting("PEERLANE_SIM_FAULTS", entry);
  }
}

Faults Faults::from_environment() {
  const char* list = std::getenv("PEERLANE_SIM_FAULTS");
  return Faults(list != nullptr ? list : "");
}

bool Faults::add(std::string_view name, std::string_view where) {
  if (name == "corrupt") return add("corrupt_reads", where) && add("corrupt_writes", where);
  std::istringstream text{std::string(where)};
  int gpu = 0;
  char sign = 0;
  int other = 0;
  if (!(text >> gpu) || (text >> sign && !(text >> other)) || !text.eof()) return false;

  const auto add_if = [&](bool well_formed, Kind kind) {
    if (well_formed) faults_.emplace(kind, gpu, other);
    if (well_formed && sign == '-') faults_.emplace(kind, other, gpu);
    return well_formed;
  };
  const bool is_pair = (sign == '-' || sign == '>') && gpu != other;
  if (name == "corrupt_reads") return add_if(is_pair, Kind::corrupt_reads);
  if (name == "corrupt_writes") return add_if(is_pair, Kind::corrupt_writes);
  if (name == "stall") return add_if(is_pair, Kind::stall);
  if (name == "dead_link") return add_if(sign == '.', Kind::dead_link);
  if (name == "link_errors") return add_if(sign == '.', Kind::link_errors);
  return name == "narrow" && add_if(sign == 0, Kind::narrow);
}

}  // namespace peerlane::sim
