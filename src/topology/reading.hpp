#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topology/model.hpp"
#include "topology/text.hpp"

namespace peerlane::topology {

/// What one table, block or document says of a machine.
struct Reading {
  /// Where two differ, the earlier kind wins: the later ones hold classes that we worked out ourselves.
  enum class Kind : std::uint8_t { nvidia, saved, hwloc, nccl };

  Kind kind = Kind::nvidia;
  Place place;
  Model model;
  bool lists_every_gpu = false;
  bool lists_every_nvlink = false;
};

/// Those of all the dumps of a machine.
class Readings {
 public:
  /// Throws `std::invalid_argument` if it is beyond a limit, alone or with the others.
  void add(Reading reading);

  std::size_t count() const { return all_.size(); }
  std::vector<Reading> take() && { return std::move(all_); }

 private:
  std::vector<Reading> all_;
  std::size_t devices_ = 0;
  std::size_t remarks_ = 0;
};

/// Adds everything that a dump holds, in whatever formats. There is at least one.
void read_dump(std::string_view bytes, const std::string& name, Readings& readings);

/// One machine from all of them, with all that follows from it.
Model combine(std::vector<Reading> readings);

/// Throws `std::invalid_argument` if the readings, which make up that model, cannot all be of its GPUs.
void check_agreement(std::span<const Reading> readings, const Model& model);

// A reader for each format. All throw `std::invalid_argument`, with the line and the cause.

/// `nvidia-smi topo -m`, `-mp` and `-p2p`.
void read_smi_matrices(std::span<const Word> words, const std::string& name, Readings& readings);

/// `nvidia-smi nvlink` and `nvidia-smi -L`.
void read_smi_nvlinks(std::span<const Word> words, const std::string& name, Readings& readings);

Reading read_nccl_xml(std::string_view xml, const Place& start);
Reading read_hwloc_xml(std::string_view xml, const Place& start);

/// True if the whole text is one value.
bool is_json(std::string_view text);

/// Reads the object at the start of the text, and moves the text past it.
Reading read_json(std::string_view& text, const Place& start);

std::string write_json(const Model& model);

constexpr std::string_view json_format_name = "peerlane-topology";
constexpr int json_version = 1;

}  // namespace peerlane::topology
