#pragma once

// Ranges for Nsight Systems and other NVTX tools, in the domain "peerlane".

#include <cstdint>
#include <string>

namespace peerlane::os {

/// False unless a tool is attached, and in a build without the CUDA toolkit.
bool is_traced();

/// It may end on another thread than it began on.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  explicit TraceRange(const std::string& name) : TraceRange(name.c_str()) {}
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();

 private:
  std::uint64_t id_;
};

}  // namespace peerlane::os
