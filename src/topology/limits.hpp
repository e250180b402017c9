#pragma once

// What dumps may ask for. Each limit is far above any machine. The work grows with the square of most of
// these, so without them a few kilobytes could take hours, or all the memory.

#include <cstddef>
#include <string>
#include <string_view>

#include "topology/model.hpp"

namespace peerlane::topology {

struct Limit {
  std::size_t most;
  std::string_view what;

  /// Why that many are refused. Empty if they are not.
  std::string excess(std::size_t count) const;
};

namespace limits {

// Of a machine.
constexpr Limit gpus{128, "GPUs"};
constexpr Limit devices{512, "GPUs, NICs and other devices"};
constexpr Limit switches{512, "switches and host bridges"};
constexpr Limit numa_nodes{1024, "NUMA nodes"};
constexpr Limit measurements{1 << 14, "measurements"};
constexpr Limit notes{1 << 14, "notes"};
constexpr Limit id_bytes{64, "bytes in a device's id"};
constexpr Limit name_bytes{256, "bytes in a device's name"};
constexpr Limit counters{64, "error counters of one NVLink"};

// Of one dump.
constexpr Limit dump_bytes{256 << 20, "bytes in a dump"};
constexpr Limit xml_bytes{16 << 20, "bytes in an XML document"};
constexpr Limit xml_depth{100, "levels of nested elements"};
constexpr Limit words{1 << 22, "words"};
constexpr Limit looks{1 << 25, "steps in the search for a table"};
constexpr Limit json_depth{16, "levels of nested lists and objects"};
constexpr Limit json_members{1024, "members of one object"};
constexpr Limit json_items{1 << 14, "items of one list"};
constexpr Limit json_values{1 << 22, "values"};

// Of all the dumps that are combined, with each repetition.
constexpr Limit readings{1024, "tables, documents and blocks of 'nvidia-smi nvlink'"};
constexpr Limit listed_devices{2048, "devices in all the tables and documents"};
constexpr Limit listed_remarks{1 << 15, "measurements and notes in all the documents"};

}  // namespace limits

/// The first limit that the model's lists are beyond, in words. Empty if there is none. It takes no time.
std::string excess_in_counts(const Model& model);

/// The same, and it looks into each device too.
std::string excess_in(const Model& model);

}  // namespace peerlane::topology
