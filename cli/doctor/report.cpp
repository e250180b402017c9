#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "doctor/examination.hpp"
#include "json.hpp"
#include "terminal.hpp"

namespace peerlane::cli {
namespace {

/// Raised when a field goes or changes its meaning.
constexpr int format_version = 1;

struct Look {
  Status status;
  const char* name;
  Style style;
};

constexpr auto looks = std::to_array<Look>({{Status::ok, "ok", Style::green},
                                            {Status::warning, "warning", Style::yellow},
                                            {Status::failed, "failed", Style::red},
                                            {Status::unknown, "unknown", Style::cyan},
                                            {Status::skipped, "skipped", Style::faint}});

const Look& look_of(Status status) { return *std::ranges::find(looks, status, &Look::status); }

/// Findings that differ only in their subjects.
struct Group {
  const Finding* finding;
  std::vector<std::string> subjects;

  bool takes(const Finding& other) const {
    const auto words = [](const Finding& f) { return std::tie(f.check, f.status, f.summary, f.cure); };
    return words(*finding) == words(other);
  }

  std::string text() const {
    constexpr std::size_t most_listed = 16;
    if (finding->subject.empty()) return finding->summary;
    if (subjects.size() <= most_listed || finding->status != Status::ok)
      return fmt::format("{}: {}", fmt::join(subjects, ", "), finding->summary);
    return fmt::format("{} and {} more: {}", subjects.front(), subjects.size() - 1, finding->summary);
  }
};

std::vector<Group> grouped(const Findings& findings) {
  std::vector<Group> groups;
  for (const Finding& finding : findings) {
    auto group = std::ranges::find_if(groups, [&](const Group& each) { return each.takes(finding); });
    if (group == groups.end()) group = groups.insert(group, {&finding, {}});
    group->subjects.push_back(finding.subject);
  }
  return groups;
}

}  // namespace

void print_table(const Findings& findings) {
  constexpr std::size_t status_width = 9;
  constexpr std::size_t check_width = 15;
  constexpr std::size_t indent = status_width + check_width;
  for (const Group& group : grouped(findings)) {
    const Finding& finding = *group.finding;
    const Look& look = look_of(finding.status);
    fmt::print("{}{:<{}}{}\n", styled(fmt::format("{:<{}}", look.name, status_width), look.style),
               finding.check, check_width, wrapped(group.text(), indent));
    if (!finding.cure.empty())
      fmt::print("{:{}}{}\n", "", indent, styled(wrapped("cure: " + finding.cure, indent), Style::bold));
  }

  std::vector<std::string> counts;
  for (const Look& look : looks) {
    const auto count = std::ranges::count(findings, look.status, &Finding::status);
    const char* plural = look.status == Status::warning && count > 1 ? "s" : "";
    if (count > 0) counts.push_back(fmt::format("{} {}{}", count, look.name, plural));
  }
  fmt::print("\n{}. No setting was changed.\n", fmt::join(counts, ", "));
}

void print_json(const Findings& findings, bool passed) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"check", finding.check},
                    {"subject", or_null(finding.subject)},
                    {"status", look_of(finding.status).name},
                    {"summary", finding.summary},
                    {"cure", or_null(finding.cure)}});
  }
  const Json report{
      {"version", format_version}, {"peerlane", version()}, {"passed", passed}, {"findings", list}};
  fmt::print("{}\n", to_text(report, 2));
}

}  // namespace peerlane::cli
