#pragma once

// SVG with plain attributes and no style sheet, which is what slide programs import best.

#include <string>
#include <string_view>

namespace peerlane::cli {

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;

  static Box hanging_from(Point point, double width, double height) {
    return {point.x - width / 2, point.y, width, height};
  }

  double right() const { return left + width; }
  double bottom() const { return top + height; }
  double centre() const { return left + width / 2; }
  double middle() const { return top + height / 2; }
};

struct Paint {
  const char* fill = "none";
  const char* outline = "none";
};

struct Pen {
  const char* colour = "black";
  double width = 1;
  bool dashed = false;
};

struct Font {
  double size = 12;
  const char* colour = "black";
  bool bold = false;

  /// An estimate, since the viewer picks the typeface.
  double width_of(std::string_view text) const;
  /// Cuts ASCII text short if it is wider.
  std::string fit(std::string text, double width) const;
};

/// Panels lie under lines, and lines under boxes and text, in whatever order they are drawn.
class Canvas {
 public:
  void panel(const Box& box, Paint paint);
  /// `id` names the shape for whoever edits the picture.
  void box(const Box& box, Paint paint, double radius = 6, std::string_view id = "");

  void line(Point from, Point to, Pen pen);
  /// Down from `from` to the height `turn`, across, and down to `to`.
  void elbow(Point from, double turn, Point to, Pen pen);
  /// A curve that sags by `depth` between two points of one height.
  void arc(Point from, Point to, double depth, Pen pen);

  /// `at` is at half the text's height.
  void centred_text(Point at, std::string_view text, Font font);
  void text(Point start, std::string_view text, Font font);

  /// Adds all that is on another canvas, moved by `offset`.
  void paste(const Canvas& other, Point offset);

  std::string document(double width, double height, std::string_view title) const;

 private:
  void path(std::string_view steps, Pen pen);
  void write(Point at, std::string_view text, Font font, const char* anchor);

  std::string panels_;
  std::string lines_;
  std::string shapes_;
};

}  // namespace peerlane::cli
