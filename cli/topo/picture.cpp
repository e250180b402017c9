#include <algorithm>

#include "topo/drawing.hpp"
#include "topo/topo.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

constexpr double margin = 40;
constexpr double narrowest = 720;
constexpr Font title_font{28, colour::ink, true};
constexpr Font subtitle_font{16, colour::muted};
constexpr Font legend_font{13, colour::muted};

struct PairCounts {
  std::size_t all = 0;
  std::size_t nvlink = 0;
  std::size_t nvswitch = 0;
  std::size_t refused = 0;
  /// The least certain of the NVLink rates.
  Bandwidth::Source source = Bandwidth::Source::measured;
};

PairCounts count_pairs(const Topology& topology) {
  PairCounts pairs;
  for (const Gpu& a : topology.gpus()) {
    for (const Gpu& b : topology.gpus()) {
      if (&a >= &b) continue;
      const Link link = topology.link(a.id, b.id);
      ++pairs.all;
      if (link.link_class == LinkClass::nvlink) ++pairs.nvlink;
      if (link.link_class == LinkClass::nvswitch) ++pairs.nvswitch;
      if (is_refused(link)) ++pairs.refused;
      if (is_nvlink(link.link_class) && link.bandwidth)
        pairs.source = std::max(pairs.source, link.bandwidth->source);
    }
  }
  return pairs;
}

std::string subtitle_of(const Topology& topology, const PairCounts& pairs) {
  const auto share = [&](std::size_t count) {
    if (count == pairs.all) return std::string(count == 1 ? "the pair" : "every pair");
    return std::to_string(count) + " of " + counted(pairs.all, "pair");
  };
  const auto if_any = [](const auto& list, const char* noun) {
    return list.empty() ? "" : counted(list.size(), noun);
  };
  return joined({pairs.nvswitch > 0 ? "NVSwitch joins " + share(pairs.nvswitch) : "",
                 pairs.nvlink > 0 ? "NVLink joins " + share(pairs.nvlink) : "",
                 pairs.refused > 0 ? "no peer access for " + share(pairs.refused) : "",
                 if_any(topology.numa_nodes(), "NUMA node"), if_any(topology.nics(), "NIC"),
                 if_any(topology.unidentified(), "unidentified device")},
                " · ");
}

/// Returns its width.
double draw_legend(Canvas& canvas, const Topology& topology, const Drawing& drawing, const PairCounts& pairs,
                   double y) {
  constexpr double sample = 30;
  double x = margin;
  const auto explain = [&](double after, std::string_view meaning) {
    canvas.text({after + 8, y}, meaning, legend_font);
    x = after + legend_font.width_of(meaning) + 36;
  };
  for (const auto& [pen, meaning] : drawing.legend) {
    canvas.line({x, y}, {x + sample, y}, pen);
    explain(x + sample, meaning);
  }
  if (!topology.nics().empty()) {
    canvas.box({x, y - 8, sample, 16}, nic_paint, 4);
    explain(x + sample, "NIC");
  }
  if (pairs.source == Bandwidth::Source::estimated) explain(x - 8, "~ estimated, one way");
  if (pairs.source == Bandwidth::Source::assumed)
    explain(x - 8, "~ one way, for an assumed NVLink generation");
  return x - margin - 28;
}

}  // namespace

std::string draw_picture(const Topology& topology) {
  Drawing drawing;
  draw_pcie(topology, drawing);
  draw_nvlinks(topology, drawing);

  const PairCounts pairs = count_pairs(topology);
  const std::string title = describe_gpus(topology.gpus());
  const std::string subtitle = subtitle_of(topology, pairs);
  const double top = margin + (subtitle.empty() ? 52 : 80);
  const double legend_y = top + drawing.extent.y + 36;

  Canvas page;
  page.text({margin, margin + 14}, title, title_font);
  if (!subtitle.empty()) page.text({margin, margin + 48}, subtitle, subtitle_font);
  const double width =
      std::max({narrowest, drawing.extent.x, title_font.width_of(title), subtitle_font.width_of(subtitle),
                draw_legend(page, topology, drawing, pairs, legend_y)});
  page.paste(drawing.canvas, {margin + (width - drawing.extent.x) / 2, top});
  return page.document(width + 2 * margin, legend_y + margin, title);
}

}  // namespace peerlane::cli
