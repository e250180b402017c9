#pragma once

#include <memory>
#include <string>

#include "bench/results.hpp"

namespace peerlane::cli {

/// Writes results to standard output.
class Report {
 public:
  virtual ~Report() = default;

  virtual void add(const CopyResult& result) = 0;
  virtual void add(const SetupResult& result) = 0;
  /// Says that a workload was shrunk or skipped.
  virtual void note(const std::string& text) = 0;
  virtual void finish() = 0;
};

/// For people. Each row appears as soon as it is known.
std::unique_ptr<Report> make_table_report(const Testbed& testbed);

/// For programs: one object, written at the end.
std::unique_ptr<Report> make_json_report(const Testbed& testbed);

}  // namespace peerlane::cli
