#pragma once

#include <string>
#include <string_view>

namespace peerlane::cli {

/// Says on standard error what a command is doing. A terminal gets one line that is redrawn at every step;
/// anything else gets one plain line a task.
class Progress {
 public:
  explicit Progress(bool quiet);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void task(std::string name);
  void step(std::string_view doing) const;

  /// Makes room for other output.
  void clear() const;

 private:
  enum class Style { silent, lines, redrawn };

  Style style_ = Style::lines;
  std::string task_;
};

}  // namespace peerlane::cli
