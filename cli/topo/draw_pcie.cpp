#include <fmt/core.h>

#include <algorithm>

#include "os/log.hpp"
#include "topo/drawing.hpp"
#include "topo/tree.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

constexpr double gap = 12;
constexpr double padding = 16;
constexpr double between_panels = 52;
constexpr double narrowest_panel = 220;
constexpr double cpu_height = 54;
constexpr double switch_width = 92;
constexpr double switch_height = 28;
/// From a box to those under it.
constexpr double drop = 30;
constexpr double line_height = 17;
constexpr std::size_t most_listed = 4;
constexpr std::size_t roomy_gpus = 8;

constexpr Font id_font{19, "#14400c", true};
constexpr Font fact_font{12, "#35502f"};
constexpr Font list_font{12, "#5b3a06"};
constexpr Pen pcie_pen{colour::pcie, 2};

struct Line {
  std::string text;
  bool is_fault = false;
};

std::string short_name(const Gpu& gpu) {
  constexpr std::size_t longest = 22;
  std::string name = os::printable(gpu.name);
  for (const std::string_view brand : {"NVIDIA ", "GeForce ", "Tesla "}) {
    if (name.starts_with(brand)) name.erase(0, brand.size());
  }
  return name.size() > longest ? name.substr(0, longest - 1) + "…" : name;
}

/// Leaves out what the title and the lines say. Many GPUs fit a slide only with nothing but their faults.
std::vector<Line> facts_of(const Gpu& gpu, const std::vector<Gpu>& all) {
  const bool is_crowded = all.size() > roomy_gpus;
  const bool are_alike = std::ranges::count(all, gpu.name, &Gpu::name) == std::ssize(all);
  const bool has_dead_link = gpu.nvlinks_down || std::ranges::count(gpu.nvlinks, false, &NvLink::active) > 0;
  const bool has_loose_link = std::ranges::count(gpu.nvlinks, NvLink::End::unknown, &NvLink::far_end) > 0;
  const std::string nvlinks = has_dead_link || has_loose_link ? describe_nvlinks(gpu) : "";
  std::vector<Line> lines{
      {are_alike ? "" : short_name(gpu)},
      {joined({describe_memory(gpu.memory_bytes), gpu.mig.value_or(false) ? "MIG" : ""}, ", ")},
      {gpu.bus_id},
      {describe(gpu.pcie), gpu.pcie.width && gpu.pcie.width < gpu.pcie.max_width},
      {nvlinks.empty() ? "" : "NVLinks: " + nvlinks, has_dead_link && !gpu.nvlinks_down}};
  std::erase_if(lines, [&](const Line& line) { return line.text.empty() || (is_crowded && !line.is_fault); });
  return lines;
}

/// Empty if it has only PCIe.
std::string link_to_cpu(const Gpu& gpu) {
  if (gpu.c2c_gb_per_s) return "NVLink-C2C";
  const auto count = std::ranges::count_if(gpu.nvlinks, [](const NvLink& link) {
    return link.far_end == NvLink::End::cpu && link.active != false;
  });
  return count == 0 ? "" : counted(count, "NVLink");
}

/// Cuts a long list of CPUs between two of its entries.
std::string shortened(std::string cpus, const Font& font, double width) {
  if (font.width_of(cpus) <= width) return cpus;
  while (font.width_of(cpus + ", …") > width && cpus.find(',') != std::string::npos)
    cpus.erase(cpus.rfind(','));
  return font.fit(cpus, width) + ", …";
}

/// The devices of a branch that are not GPUs share one box.
std::vector<std::string> list_of(const Branch& branch) {
  constexpr double widest = 104;
  std::vector<std::string> lines;
  for (const PciDevice* device : branch.others) {
    // A long name is a model's, and does not tell two cards apart.
    const bool is_short = !device->name.empty() && list_font.width_of(device->name) <= widest;
    lines.push_back(list_font.fit(os::printable(is_short ? device->name : device->id), widest));
  }
  if (lines.size() <= most_listed) return lines;
  lines.resize(most_listed);
  lines.back() = fmt::format("{} more", branch.others.size() - most_listed + 1);
  return lines;
}

double height_of_list(std::size_t lines) {
  return lines == 0 ? 0 : 11 + line_height * static_cast<double>(lines);
}

/// The first GPU under a branch, so that the GPUs come in their order wherever they can.
const Gpu* first_gpu(const Branch& branch) {
  const Gpu* first = branch.gpus.empty() ? nullptr : branch.gpus.front();
  for (const Branch& each : branch.branches) {
    const Gpu* gpu = first_gpu(each);
    if (gpu != nullptr && (first == nullptr || gpu < first)) first = gpu;
  }
  return first;
}

/// False for the tree of the devices whose NUMA node is unknown.
bool is_placed(const Branch& node) {
  const Gpu* gpu = first_gpu(node);
  return node.numa_node || (gpu != nullptr && !gpu->cpus.empty());
}

class Painter {
 public:
  Painter(const Topology& topology, Drawing& drawing)
      : topology_(topology), drawing_(drawing), canvas_(drawing.canvas) {
    for (const Gpu& gpu : topology.gpus()) {
      const std::vector<Line> lines = facts_of(gpu, topology_.gpus());
      // That link has to pass beside the switches.
      if (!link_to_cpu(gpu).empty()) card_width_ = std::max(card_width_, switch_width + 4 * gap);
      card_height_ = std::max(card_height_, 50 + line_height * static_cast<double>(lines.size()));
      for (const Line& line : lines) card_width_ = std::max(card_width_, fact_font.width_of(line.text) + 16);
    }
  }

  void draw(const std::vector<Branch>& trees) {
    for (const Branch& tree : trees)
      cards_top_ = std::max(cards_top_, lowest_under(tree, padding + cpu_height) + drop);
    if (topology_.gpus().empty()) cards_top_ -= drop;
    std::optional<Box> last_cpu;
    for (const Branch& tree : trees) {
      const Box cpu = draw_node(tree);
      if (!is_placed(tree)) continue;
      if (last_cpu) {
        canvas_.line({last_cpu->right(), cpu.middle()}, {cpu.left, cpu.middle()},
                     drawing_.explained({colour::cpu, 5}, "between NUMA nodes"));
      }
      last_cpu = cpu;
    }
  }

 private:
  /// Where a wire from above meets a box.
  struct Socket {
    Point at;
    const Gpu* gpu = nullptr;
  };

  /// The bottom of the lowest box other than a GPU's.
  static double lowest_under(const Branch& branch, double bottom) {
    double lowest = branch.others.empty() ? bottom : bottom + drop + height_of_list(list_of(branch).size());
    for (const Branch& each : branch.branches)
      lowest = std::max(lowest, lowest_under(each, bottom + drop + switch_height));
    return lowest;
  }

  Box draw_node(const Branch& node) {
    const double left = next_x_;
    const double cpu_bottom = padding + cpu_height;
    next_x_ += padding + std::max(0.0, narrowest_panel - width_under(node)) / 2;
    const std::vector<Socket> sockets = draw_under(node, cpu_bottom);
    const Box panel{left, 0, std::max(narrowest_panel + 2 * padding, next_x_ - gap + padding - left),
                    cards_top_ + card_height_ + padding};
    const Box cpu{left + padding, padding, panel.width - 2 * padding, cpu_height};
    canvas_.panel(panel, {"#f3f6fa"});
    draw_cpu(node, cpu);
    for (const Socket& socket : sockets)
      canvas_.line({socket.at.x, cpu_bottom}, socket.at, pen_for(socket, is_placed(node)));
    next_x_ = panel.right() + between_panels;
    drawing_.extent = {panel.right(), panel.bottom()};
    return cpu;
  }

  double width_under(const Branch& branch) const {
    Drawing scratch;
    Painter rehearsal(topology_, scratch);
    rehearsal.draw_under(branch, 0);
    return rehearsal.next_x_ - gap;
  }

  void draw_cpu(const Branch& node, const Box& box) {
    if (!is_placed(node)) {
      canvas_.box(box, {"white", colour::pcie}, 9);
      return canvas_.centred_text({box.centre(), box.middle()}, "NUMA node unknown", {15, colour::muted});
    }
    canvas_.box(box, {colour::cpu}, 9);
    const auto& nodes = topology_.numa_nodes();
    const auto known = std::ranges::find(nodes, node.numa_node.value_or(-1), &NumaNode::index);
    std::string cpus = known == nodes.end() ? "" : known->cpus;
    if (const Gpu* gpu = first_gpu(node); cpus.empty() && gpu != nullptr) cpus = gpu->cpus;
    const Font font{12, "#c9d4e3"};
    const std::string facts =
        joined({cpus.empty() ? "" : shortened("CPUs " + os::printable(cpus), font, box.width - 80),
                known == nodes.end() ? "" : describe_memory(known->memory_bytes)},
               " · ");
    const std::string title = node.numa_node ? fmt::format("NUMA node {}", *node.numa_node) : "CPU socket";
    canvas_.centred_text({box.centre(), box.middle() - (facts.empty() ? 0 : 9)}, title, {16, "white", true});
    if (!facts.empty()) canvas_.centred_text({box.centre(), box.middle() + 11}, facts, font);
  }

  /// Draws what hangs under a box whose lower edge is at `bottom`.
  std::vector<Socket> draw_under(const Branch& branch, double bottom) {
    std::vector<Socket> sockets;
    auto next = branch.branches.begin();
    const auto draw_branches_before = [&](const Gpu* gpu) {
      for (; next != branch.branches.end(); ++next) {
        if (gpu != nullptr && (first_gpu(*next) == nullptr || first_gpu(*next) > gpu)) break;
        sockets.push_back({draw_switch(*next, bottom + drop)});
      }
    };
    // The list hangs higher than the GPUs, and so fits between two of their wires.
    double wires_from = next_x_;
    for (std::size_t i = 0; i < branch.gpus.size(); ++i) {
      draw_branches_before(branch.gpus[i]);
      const Box card = draw_card(*branch.gpus[i], std::max(next_x_ + card_width_ / 2, wires_from));
      sockets.push_back({{card.centre(), card.top}, branch.gpus[i]});
      if (i != (branch.gpus.size() - 1) / 2 || branch.others.empty()) continue;
      const Box list = draw_list(branch, {card.centre() + gap, bottom + drop});
      sockets.push_back({{list.centre(), list.top}});
      wires_from = list.right() + gap;
      if (next != branch.branches.end() || i + 1 == branch.gpus.size())
        next_x_ = std::max(next_x_, wires_from);
    }
    draw_branches_before(nullptr);
    if (branch.gpus.empty() && !branch.others.empty()) {
      const Box list = draw_list(branch, {next_x_, bottom + drop});
      sockets.push_back({{list.centre(), list.top}});
      next_x_ = list.right() + gap;
    }
    return sockets;
  }

  Point draw_switch(const Branch& branch, double top) {
    const std::vector<Socket> sockets = draw_under(branch, top + switch_height);
    const Point at{(sockets.front().at.x + sockets.back().at.x) / 2, top};
    const Box box = Box::hanging_from(at, switch_width, switch_height);
    const bool is_bridge = branch.kind == Branch::Kind::host_bridge;
    canvas_.box(box, is_bridge ? Paint{"#dfe6ef", "#a9b6c8"} : Paint{"#dbeafe", "#6ea3ea"});
    canvas_.centred_text({at.x, box.middle()}, is_bridge ? "host bridge" : "PCIe switch",
                         {12, is_bridge ? colour::cpu : "#1e4589"});
    const Pen pen = drawing_.explained(pcie_pen, "PCIe");
    for (const Socket& socket : sockets)
      canvas_.elbow({at.x, box.bottom()}, box.bottom() + drop / 2, socket.at, pen);
    return at;
  }

  Box draw_list(const Branch& branch, Point corner) {
    const std::vector<std::string> lines = list_of(branch);
    Box box{corner.x, corner.y,
            branch.gpus.empty()       ? switch_width
            : branch.gpus.size() == 1 ? 0
                                      : card_width_ - gap,
            height_of_list(lines.size())};
    for (const std::string& line : lines) box.width = std::max(box.width, list_font.width_of(line) + 16);
    const bool has_nic = topology_.find_nic(branch.others.front()->id) != nullptr;
    canvas_.box(box, has_nic ? nic_paint : Paint{"white", colour::pcie});
    double y = box.top + 14 - line_height;
    for (const std::string& line : lines)
      canvas_.centred_text({box.centre(), y += line_height}, line, list_font);
    return box;
  }

  Box draw_card(const Gpu& gpu, double centre) {
    const Box card = Box::hanging_from({centre, cards_top_}, card_width_, card_height_);
    canvas_.box(card, {"#e3f5d8", colour::nvlink}, 9, gpu.id);
    canvas_.centred_text({centre, card.top + 25}, gpu.id, id_font);
    double y = card.top + 30;
    for (const auto& [text, is_fault] : facts_of(gpu, topology_.gpus()))
      canvas_.centred_text({centre, y += line_height}, text,
                           is_fault ? Font{fact_font.size, colour::fault} : fact_font);

    if (const std::string link = link_to_cpu(gpu); !link.empty()) {
      canvas_.line({card.left + gap, padding + cpu_height}, {card.left + gap, card.top},
                   drawing_.explained({"#0d9488", 4}, link + " to the CPU"));
    }
    next_x_ = card.right() + gap;
    return drawing_.cards[gpu.id] = card;
  }

  /// A GPU that hangs straight under its NUMA node may have switches above it that no dump shows.
  Pen pen_for(const Socket& socket, bool node_is_known) {
    const auto has_class = [&](const Gpu& other) {
      return topology_.link(socket.gpu->id, other.id).pcie_class != LinkClass::unknown;
    };
    const bool is_known = node_is_known && (socket.gpu == nullptr || !topology_.switches().empty() ||
                                            std::ranges::all_of(topology_.gpus(), has_class));
    if (is_known) return drawing_.explained(pcie_pen, "PCIe");
    return drawing_.explained({pcie_pen.colour, pcie_pen.width, true}, "PCIe, by an unknown path");
  }

  const Topology& topology_;
  Drawing& drawing_;
  Canvas& canvas_;
  double card_width_ = topology_.gpus().size() > roomy_gpus ? 84 : 104;
  double card_height_ = 0;
  double cards_top_ = 0;
  /// Everything to the right of this is free.
  double next_x_ = 0;
};

}  // namespace

void draw_pcie(const Topology& topology, Drawing& drawing) {
  Painter(topology, drawing).draw(grow_trees(topology));
}

}  // namespace peerlane::cli
