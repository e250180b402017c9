#include "topo/canvas.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "terminal.hpp"

namespace peerlane::cli {
namespace {

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_markup = c == '&' || c == '<' || c == '>' || c == '"';
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return safe;
}

std::string rectangle(const Box& box, Paint paint, double radius, std::string_view id) {
  return fmt::format(
      R"(<rect{} x="{:g}" y="{:g}" width="{:g}" height="{:g}" rx="{:g}" fill="{}" stroke="{}" stroke-width="1.25"/>)"
      "\n",
      id.empty() ? "" : fmt::format(R"( id="{}")", escaped(id)), box.left, box.top, box.width, box.height,
      radius, paint.fill, paint.outline);
}

}  // namespace

double Font::width_of(std::string_view text) const {
  const auto wide =
      std::ranges::count_if(text, [](unsigned char c) { return std::isupper(c) || std::isdigit(c); });
  const double ems = 0.53 * static_cast<double>(cli::width_of(text)) + 0.12 * static_cast<double>(wide);
  return ems * size * (bold ? 1.1 : 1);
}

std::string Font::fit(std::string text, double width) const {
  if (width_of(text) <= width) return text;
  while (!text.empty() && (width_of(text + "…") > width || text.ends_with(' '))) text.pop_back();
  return text + "…";
}

void Canvas::panel(const Box& box, Paint paint) { panels_ += rectangle(box, paint, 14, ""); }

void Canvas::box(const Box& box, Paint paint, double radius, std::string_view id) {
  shapes_ += rectangle(box, paint, radius, id);
}

void Canvas::line(Point from, Point to, Pen pen) {
  path(fmt::format("M{:g} {:g}L{:g} {:g}", from.x, from.y, to.x, to.y), pen);
}

void Canvas::elbow(Point from, double turn, Point to, Pen pen) {
  const double radius = std::min(7.0, std::abs(to.x - from.x) / 2);
  const double sideways = std::copysign(radius, to.x - from.x);
  path(
      fmt::format("M{:g} {:g}V{:g}q0 {:g} {:g} {:g}H{:g}q{:g} 0 {:g} {:g}V{:g}", from.x, from.y,
                  turn - radius, radius, sideways, radius, to.x - sideways, sideways, sideways, radius, to.y),
      pen);
}

void Canvas::arc(Point from, Point to, double depth, Pen pen) {
  path(fmt::format("M{:g} {:g}A{:g} {:g} 0 0 0 {:g} {:g}", from.x, from.y, (to.x - from.x) / 2, depth, to.x,
                   to.y),
       pen);
}

void Canvas::centred_text(Point at, std::string_view text, Font font) { write(at, text, font, "middle"); }

void Canvas::text(Point start, std::string_view text, Font font) { write(start, text, font, "start"); }

void Canvas::paste(const Canvas& other, Point offset) {
  shapes_ += fmt::format("<g transform=\"translate({:g} {:g})\">\n{}{}{}</g>\n", offset.x, offset.y,
                         other.panels_, other.lines_, other.shapes_);
}

std::string Canvas::document(double width, double height, std::string_view title) const {
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{0:g}" height="{1:g}" viewBox="0 0 {0:g} {1:g}" role="img"
     font-family="Inter, 'Helvetica Neue', Helvetica, Arial, sans-serif">
<title>{2}</title>
<rect width="{0:g}" height="{1:g}" fill="white"/>
{3}{4}{5}</svg>
)",
                     std::ceil(width), std::ceil(height), escaped(title), panels_, lines_, shapes_);
}

void Canvas::path(std::string_view steps, Pen pen) {
  lines_ += fmt::format("<path d=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{:g}\"{}/>\n", steps,
                        pen.colour, pen.width, pen.dashed ? R"( stroke-dasharray="4 4")" : "");
}

void Canvas::write(Point at, std::string_view text, Font font, const char* anchor) {
  // Not every viewer knows dominant-baseline.
  const double baseline = at.y + 0.36 * font.size;
  shapes_ += fmt::format(
      "<text x=\"{:g}\" y=\"{:g}\" font-size=\"{:g}\" fill=\"{}\" text-anchor=\"{}\"{}>{}</text>\n", at.x,
      baseline, font.size, font.colour, anchor, font.bold ? R"( font-weight="bold")" : "", escaped(text));
}

}  // namespace peerlane::cli
