#pragma once

// Facts that follow from others.

#include <map>
#include <string>

#include "topology/model.hpp"

namespace peerlane::topology {

/// Gives a switch its id, and returns that.
std::string add_switch(Model& model, Switch added);

/// Does nothing if the bus id is unknown, or the switch is listed already.
void add_nvswitch(Model& model, const std::string& bus_id);

/// Gives each GPU without an id the lowest that is free, in the order of bus ids as nvidia-smi does.
void number_gpus(Model& model);

/// Drops the PCIe switches and host bridges that have no device below them.
void prune_switches(Model& model);

/// Sets each pair's PCIe class from the tree of switches. `homes` has, by id or bus id, a name for the CPUs
/// that the device hangs on, where that is known.
void classify_by_tree(Model& model, const std::map<std::string, std::string>& homes);

/// Sets the number of NVLinks of each pair that lacks one, from the links' far ends.
void count_nvlinks(Model& model);

/// Fills in whatever else follows, and puts the model in its one canonical form.
void complete(Model& model);

/// Of two words on one pair's peer access. If they disagree, it says so in a note.
PeerStatus worse_access(Model& model, PeerStatus a, PeerStatus b);

}  // namespace peerlane::topology
