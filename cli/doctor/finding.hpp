#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace peerlane::cli {

enum class Status {
  ok,
  warning,  ///< It works, but more slowly or less surely than it could.
  failed,
  unknown,  ///< It could not be read or tried.
  skipped,  ///< It does not apply to this machine.
};

struct Finding {
  /// The name of the check, such as "iommu". Scripts rely on it.
  std::string check;
  /// A device, a pair or a lane. Empty for the machine as a whole.
  std::string subject;
  Status status = Status::unknown;
  std::string summary;
  /// Every warning and failure has one.
  std::string cure{};
};

using Findings = std::vector<Finding>;

inline bool mentions(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

}  // namespace peerlane::cli
