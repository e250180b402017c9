#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "topo/drawing.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* dark_green = "#1f5f16";

/// Two GPUs that NVLinks join with no switch between. `left` is so in the picture.
struct Edge {
  const Box* left;
  const Box* right;
  Link link;

  double span() const { return right->centre() - left->centre(); }
};

std::string label_of(const Link& link) {
  const std::string rate = describe(link.bandwidth);
  return joined({to_string(link), rate.empty() ? "" : rate + " GB/s"}, " · ");
}

void draw_tag(Canvas& canvas, Point at, const std::string& text) {
  constexpr Font font{12, dark_green, true};
  canvas.box(Box::hanging_from({at.x, at.y - 11}, font.width_of(text) + 16, 22), {"white", colour::nvlink},
             11);
  canvas.centred_text(at, text, font);
}

std::vector<Edge> edges_of(const Topology& topology, const Drawing& drawing) {
  std::vector<Edge> edges;
  for (const auto& [a, left] : drawing.cards) {
    for (const auto& [b, right] : drawing.cards) {
      if (left.left >= right.left) continue;
      if (Link link = topology.link(a, b); link.link_class == LinkClass::nvlink)
        edges.push_back({&left, &right, std::move(link)});
    }
  }
  return edges;
}

/// Spreads a GPU's arcs along its lower edge, with the longest in the middle, so that they do not cross
/// there.
Point port_of(const Box* card, const Edge& edge, const std::vector<Edge>& edges) {
  const auto rank = [&](const Edge& each) { return (each.left == card ? 1 : -1) / each.span(); };
  double count = 0;
  double before = 0;
  for (const Edge& each : edges) {
    if (each.left != card && each.right != card) continue;
    ++count;
    if (rank(each) < rank(edge)) ++before;
  }
  const double pitch = std::min(20.0, (card->width - 20) / count);
  return {card->centre() + (before - (count - 1) / 2) * pitch, card->bottom()};
}

void draw_arcs(const Topology& topology, Drawing& drawing) {
  constexpr std::array pens{Pen{"#7cc265", 2.5}, Pen{"#2b7a1e", 5}, Pen{"#12400b", 7.5}};
  const std::vector<Edge> edges = edges_of(topology, drawing);
  std::set<int> counts;
  for (const Edge& edge : edges) counts.insert(edge.link.nvlinks);
  // Tags would hide one another in a mesh.
  const bool tagged = edges.size() <= drawing.cards.size() / 2;

  for (const int count : counts) {
    const std::size_t rank = std::distance(counts.begin(), counts.find(count));
    const Pen pen = counts.size() == 1 ? Pen{colour::nvlink, 4} : pens.at(std::min(rank, pens.size() - 1));
    for (const Edge& edge : edges) {
      if (edge.link.nvlinks != count) continue;
      const Point from = port_of(edge.left, edge, edges);
      const Point to = port_of(edge.right, edge, edges);
      const double depth = std::max(tagged ? 52.0 : 0.0, 1.5 * std::pow(to.x - from.x, 0.75));
      drawing.canvas.arc(from, to, depth, drawing.explained(pen, tagged ? "NVLink" : label_of(edge.link)));
      if (tagged) draw_tag(drawing.canvas, {(from.x + to.x) / 2, from.y + depth}, label_of(edge.link));
      drawing.extent.y = std::max(drawing.extent.y, from.y + depth + (tagged ? 11 : 3));
    }
  }
}

/// How many NVLinks join a GPU to the switches: 0 if that is unknown, and nothing if none do.
std::optional<int> links_to_switches(const Topology& topology, const Gpu& gpu, std::set<std::string>& rates) {
  std::optional<int> count;
  for (const Gpu& other : topology.gpus()) {
    const Link link = topology.link(gpu.id, other.id);
    if (link.link_class != LinkClass::nvswitch) continue;
    count = std::max(count.value_or(0), link.nvlinks);
    rates.insert(describe(link.bandwidth));
  }
  const auto own = std::ranges::count_if(gpu.nvlinks, [](const NvLink& link) {
    return link.far_end == NvLink::End::nvswitch && link.active != false;
  });
  return own > 0 ? static_cast<int>(own) : count;
}

void draw_switches(const Topology& topology, Drawing& drawing) {
  const double top = drawing.extent.y + 48;
  std::set<std::string> rates;
  double left = drawing.extent.x;
  double right = 0;
  for (const Gpu& gpu : topology.gpus()) {
    const std::optional<int> count = links_to_switches(topology, gpu, rates);
    if (!count) continue;
    const Box& card = drawing.cards.at(gpu.id);
    drawing.canvas.line({card.centre(), card.bottom()}, {card.centre(), top},
                        drawing.explained({colour::nvlink, 6}, "NVLink"));
    if (*count > 0) draw_tag(drawing.canvas, {card.centre(), top - 25}, fmt::format("NV{}", *count));
    left = std::min(left, card.left);
    right = std::max(right, card.right());
  }
  if (right == 0) return;

  const Box bar{left, top, right - left, 54};
  const auto chips = std::ranges::count(topology.switches(), Switch::Kind::nvswitch, &Switch::kind);
  const bool has_one_rate = rates.size() == 1 && !rates.contains("");
  drawing.canvas.box(bar, {"#2b7a1e"}, 9, "NVSwitch");
  drawing.canvas.centred_text({bar.centre(), bar.middle() - (has_one_rate ? 9 : 0)},
                              chips > 1 ? counted(chips, "NVSwitch") : "NVSwitch", {16, "white", true});
  if (has_one_rate)
    drawing.canvas.centred_text({bar.centre(), bar.middle() + 11},
                                *rates.begin() + " GB/s between any two GPUs", {12, "#dcf3d2"});
  drawing.extent.y = bar.bottom();
}

}  // namespace

void draw_nvlinks(const Topology& topology, Drawing& drawing) {
  draw_arcs(topology, drawing);
  draw_switches(topology, drawing);
}

}  // namespace peerlane::cli
