#include "peerlane/topology.hpp"

#include <stdexcept>

#include "topology/estimate.hpp"
#include "topology/files.hpp"
#include "topology/reading.hpp"

namespace peerlane {

Topology::Topology() : Topology(topology::Model{}) {}

Topology::Topology(topology::Model model)
    : model_(std::make_shared<const topology::Model>(std::move(model))) {}

Topology Topology::load(const std::filesystem::path& path) { return load(std::span(&path, 1)); }

Topology Topology::load(std::span<const std::filesystem::path> paths) {
  std::vector<Dump> dumps;
  for (const std::filesystem::path& path : paths) dumps.push_back({topology::read_file(path), path.string()});
  return parse(dumps);
}

Topology Topology::parse(std::string_view text) {
  const Dump dump{.text = std::string(text)};
  return parse(std::span(&dump, 1));
}

Topology Topology::parse(std::span<const Dump> dumps) {
  if (dumps.empty()) throw std::invalid_argument("a topology needs at least one dump to be read from");
  topology::Readings readings;
  for (const Dump& dump : dumps) topology::read_dump(dump.text, dump.name, readings);
  return Topology(topology::combine(std::move(readings).take()));
}

std::string Topology::to_json() const { return topology::write_json(*model_); }

void Topology::save(const std::filesystem::path& path) const { topology::write_file(path, to_json()); }

const std::vector<Gpu>& Topology::gpus() const { return model_->gpus; }
const std::vector<Nic>& Topology::nics() const { return model_->nics; }
const std::vector<PciDevice>& Topology::unidentified() const { return model_->unidentified; }
const std::vector<Switch>& Topology::switches() const { return model_->switches; }
const std::vector<NumaNode>& Topology::numa_nodes() const { return model_->numa_nodes; }
const std::vector<std::string>& Topology::notes() const { return model_->notes; }
const std::vector<Measurement>& Topology::measurements() const { return model_->measurements; }

const PciDevice& Topology::device(std::string_view name) const { return model_->at(name); }
const Gpu* Topology::find_gpu(std::string_view name) const { return model_->find_gpu(name); }
const Nic* Topology::find_nic(std::string_view name) const { return model_->find_nic(name); }

Link Topology::link(std::string_view src, std::string_view dst) const {
  const PciDevice& from = model_->at(src);
  return topology::link_between(*model_, from, model_->at(dst));
}

std::optional<Bandwidth> Topology::host_bandwidth(std::string_view device) const {
  return topology::host_bandwidth(*model_, model_->at(device));
}

std::optional<double> Topology::nvlink_gb_per_s(std::string_view gpu) const {
  return topology::total_nvlink_rate(model_->gpu_at(gpu));
}

void Topology::record(Measurement measurement) {
  topology::Model changed = *model_;
  changed.record(std::move(measurement));
  *this = Topology(std::move(changed));
}

bool operator==(const Topology& a, const Topology& b) { return *a.model_ == *b.model_; }

}  // namespace peerlane
