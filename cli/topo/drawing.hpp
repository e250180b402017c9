#pragma once

// The picture has two storeys: the NUMA nodes with their PCIe trees above the row of GPUs, and the NVLinks
// below it.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "peerlane/topology.hpp"
#include "topo/canvas.hpp"

namespace peerlane::cli {

namespace colour {
constexpr const char* ink = "#0f172a";
constexpr const char* muted = "#526075";
constexpr const char* pcie = "#8796ab";
constexpr const char* cpu = "#27364b";
constexpr const char* nvlink = "#3f9a2c";
constexpr const char* fault = "#c2410c";
}  // namespace colour

constexpr Paint nic_paint{"#fef0c7", "#e0a526"};

struct Drawing {
  struct Key {
    Pen pen;
    std::string meaning;
  };

  /// Adds a kind of line to the legend, once.
  Pen explained(Pen pen, std::string meaning) {
    if (std::ranges::count(legend, meaning, &Key::meaning) == 0) legend.push_back({pen, std::move(meaning)});
    return pen;
  }

  Canvas canvas;
  /// Of what has been drawn, from the origin.
  Point extent;
  /// Where each GPU is, by its id.
  std::map<std::string, Box> cards;
  std::vector<Key> legend;
};

void draw_pcie(const Topology& topology, Drawing& drawing);
void draw_nvlinks(const Topology& topology, Drawing& drawing);

}  // namespace peerlane::cli
