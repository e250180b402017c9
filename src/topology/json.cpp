// Our own format. Each part has one list of members, which serves both to write it and to read it.

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "os/log.hpp"
#include "topology/estimate.hpp"
#include "topology/limits.hpp"
#include "topology/reading.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

using Json = nlohmann::ordered_json;

void members(auto& visit, PcieLink& link) {
  visit("generation", link.generation);
  visit("width", link.width);
  visit("max_generation", link.max_generation);
  visit("max_width", link.max_width);
  visit("gb_per_s", link.gb_per_s);
}

void members(auto& visit, PciDevice& device) {
  visit("id", device.id);
  visit("name", device.name);
  visit("bus_id", device.bus_id);
  visit("parent", device.parent);
  visit("numa_node", device.numa_node);
  visit("pcie", device.pcie);
}

void members(auto& visit, NvLink& link) {
  visit("index", link.index);
  visit("active", link.active);
  visit("far_end", link.far_end);
  visit("far_bus_id", link.far_bus_id);
  visit("gb_per_s", link.gb_per_s);
  visit("errors", link.errors);
}

void members(auto& visit, NvLinkDomain& domain) {
  visit("cluster", domain.cluster);
  visit("clique", domain.clique);
}

void members(auto& visit, ComputeCapability& capability) {
  visit("major", capability.major);
  visit("minor", capability.minor);
}

void members(auto& visit, Gpu& gpu) {
  members(visit, static_cast<PciDevice&>(gpu));
  visit("uuid", gpu.uuid);
  visit("cuda_index", gpu.cuda_index);
  visit("memory_bytes", gpu.memory_bytes);
  visit("compute_capability", gpu.compute_capability);
  visit("unified_addressing", gpu.unified_addressing);
  visit("mig", gpu.mig);
  visit("cpus", gpu.cpus);
  visit("nvlinks", gpu.nvlinks);
  visit("nvlinks_down", gpu.nvlinks_down);
  visit("nvlink_domain", gpu.nvlink_domain);
  visit("c2c_gb_per_s", gpu.c2c_gb_per_s);
}

void members(auto& visit, Nic& nic) {
  members(visit, static_cast<PciDevice&>(nic));
  visit("interface", nic.interface);
  visit("rdma", nic.rdma);
  visit("gpudirect", nic.gpudirect);
  visit("gb_per_s", nic.gb_per_s);
}

void members(auto& visit, Switch& device) {
  members(visit, static_cast<PciDevice&>(device));
  visit("kind", device.kind);
}

void members(auto& visit, NumaNode& node) {
  visit("index", node.index);
  visit("package", node.package);
  visit("cpus", node.cpus);
  visit("memory_bytes", node.memory_bytes);
}

void members(auto& visit, Measurement& measurement) {
  visit("src", measurement.src);
  visit("dst", measurement.dst);
  visit("route", measurement.route);
  visit("both_ways", measurement.both_ways);
  visit("nbytes", measurement.nbytes);
  visit("gb_per_s", measurement.gb_per_s);
}

void members(auto& visit, PairFacts& facts) {
  visit("pcie_class", facts.pcie);
  visit("nvlinks", facts.nvlinks);
  visit("peer_access", facts.access);
  visit("peer_read", facts.read);
  visit("peer_write", facts.write);
  visit("peer_atomics", facts.atomics);
  visit("peer_nvlink", facts.over_nvlink);
  visit("peer_pcie", facts.over_pcie);
  visit("read_fault", facts.read_fault);
  visit("write_fault", facts.write_fault);
}

void members(auto& visit, Model& model) {
  visit("discovered", model.discovered);
  visit("gpus", model.gpus);
  visit("nics", model.nics);
  visit("unidentified", model.unidentified);
  visit("switches", model.switches);
  visit("numa_nodes", model.numa_nodes);
  visit("measurements", model.measurements);
  visit("notes", model.notes);
}

template <class Value>
concept Optional = requires(Value value) {
  value.has_value();
};
template <class Value>
concept Map = requires {
  typename Value::mapped_type;
};
template <class Value>
concept List = requires(Value value) {
  value.emplace_back();
};

/// Null for what is unknown, which an object then leaves out.
template <class Value>
Json write(Value& value) {
  if constexpr (Optional<Value>) {
    return value ? write(*value) : Json();
  } else if constexpr (std::is_enum_v<Value>) {
    return to_string(value) == "unknown" ? Json() : Json(to_string(value));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    return value;
  } else if constexpr (std::is_same_v<Value, std::string> || Map<Value>) {
    return value.empty() ? Json() : Json(value);
  } else if constexpr (List<Value>) {
    Json list = Json::array();
    for (auto& item : value) list.push_back(write(item));
    return list;
  } else {
    Json object;
    auto visit = [&](const char* key, auto& member) {
      if (Json json = write(member); !json.is_null()) object[key] = std::move(json);
    };
    members(visit, value);
    return object;
  }
}

void require(bool holds, const std::string& path, std::string_view what) {
  if (!holds) throw std::invalid_argument(fmt::format("{} must be {}", os::printable(path), what));
}

void refuse_any(const std::string& cause) {
  if (!cause.empty()) throw std::invalid_argument(cause);
}

/// The object at the start of the text, or all of that if it is cut short. The parser has no limits of its
/// own: it recurses to copy what is nested, and compares each member's name with all before it.
std::string_view checked_object(std::string_view text) {
  struct Open {
    const Limit* limit;
    std::size_t items = 1;
  };
  std::vector<Open> open;
  std::size_t values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (in_string || c == '"') {
      if (c == '\\') ++at;
      if (c == '"') in_string = !in_string;
    } else if (c == '{' || c == '[') {
      open.push_back({c == '{' ? &limits::json_members : &limits::json_items});
      refuse_any(limits::json_depth.excess(open.size()));
      refuse_any(limits::json_values.excess(++values));
    } else if (c == ',') {
      refuse_any(open.back().limit->excess(++open.back().items));
      refuse_any(limits::json_values.excess(++values));
    } else if (c == '}' || c == ']') {
      open.pop_back();
      if (open.empty()) return text.substr(0, at + 1);
    }
  }
  return text;
}

constexpr LinkClass last_of(LinkClass) { return LinkClass::unknown; }
constexpr PeerStatus last_of(PeerStatus) { return PeerStatus::not_supported; }
constexpr NvLink::End last_of(NvLink::End) { return NvLink::End::cpu; }
constexpr RouteKind last_of(RouteKind) { return RouteKind::staged; }
constexpr Switch::Kind last_of(Switch::Kind) { return Switch::Kind::nvswitch; }

/// Passes over members that it does not know, which a later release may add.
template <class Value>
void read(const Json& json, const std::string& path, Value& value) {
  if (json.is_null()) return;
  if constexpr (Optional<Value>) {
    read(json, path, value.emplace());
  } else if constexpr (std::is_enum_v<Value>) {
    std::string names;
    for (int i = 0; i <= static_cast<int>(last_of(value)); ++i) {
      value = static_cast<Value>(i);
      if (json == to_string(value)) return;
      names += fmt::format("{}{}", i == 0 ? "one of " : ", ", to_string(value));
    }
    require(false, path, names);
  } else if constexpr (std::is_same_v<Value, bool>) {
    require(json.is_boolean(), path, "true or false");
    value = json.get<bool>();
  } else if constexpr (std::is_integral_v<Value>) {
    require(json.is_number_unsigned() && std::in_range<Value>(json.get<std::uint64_t>()), path,
            "a whole number, from 0");
    value = json.get<Value>();
  } else if constexpr (std::is_floating_point_v<Value>) {
    require(json.is_number() && json > 0 && json < 1e9, path, "a number above 0");
    value = json.get<Value>();
  } else if constexpr (std::is_same_v<Value, std::string>) {
    require(json.is_string(), path, "a string");
    value = plain(json.get<std::string>());
  } else if constexpr (List<Value>) {
    require(json.is_array(), path, "a list");
    for (std::size_t i = 0; i < json.size(); ++i)
      read(json[i], fmt::format("{}[{}]", path, i), value.emplace_back());
  } else if constexpr (Map<Value>) {
    require(json.is_object(), path, "an object");
    for (const auto& item : json.items())
      read(item.value(), path + "." + item.key(), value[plain(item.key())]);
  } else {
    require(json.is_object(), path, "an object");
    auto visit = [&](const char* key, auto& member) {
      if (json.contains(key)) read(json[key], path.empty() ? key : path + "." + key, member);
    };
    members(visit, value);
  }
}

Json write_link(const Model& model, const PciDevice& src, const PciDevice& dst) {
  const Link link = link_between(model, src, dst);
  Json json{{"class", to_string(link)}, {"gb_per_s", nullptr}};
  for (const auto& [prefix, bandwidth] :
       {std::pair("", link.bandwidth), std::pair("staged_", link.staged_bandwidth)}) {
    if (!bandwidth) continue;
    json[fmt::format("{}gb_per_s", prefix)] = bandwidth->gb_per_s;
    json[fmt::format("{}estimate", prefix)] = bandwidth->source != Bandwidth::Source::measured;
    json[fmt::format("{}source", prefix)] = to_string(bandwidth->source);
    json[fmt::format("{}basis", prefix)] = bandwidth->basis;
  }
  if (link.link_class == LinkClass::nvswitch) json["nvswitch"] = true;
  PairFacts facts = model.facts(src.id, dst.id);
  if (const Json more = write(facts); !more.is_null()) json.update(more);
  return json;
}

PairFacts read_link(const Json& json, const std::string& path) {
  PairFacts facts;
  read(json, path, facts);
  require(facts.pcie >= LinkClass::pix, path + ".pcie_class", "a class of PCIe");
  require(json.contains("class") && json["class"].is_string(), path + ".class", "a link class");
  const auto name = json["class"].get<std::string>();
  const auto count = number_after("NV", name);
  const LinkClass link_class = count ? LinkClass::nvlink : parse_link_class(name);
  if (count) facts.nvlinks = count;
  require(facts.nvlinks <= max_nvlinks && count != 0 && link_class != LinkClass::self &&
              (facts.nvlinks.value_or(0) == 0 || is_nvlink(link_class)),
          path + ".class", "a class that fits the number of NVLinks");
  (is_nvlink(link_class) ? facts.nvlink : facts.pcie) = link_class;
  if (count && json.contains("nvswitch") && json["nvswitch"] == true) facts.nvlink = LinkClass::nvswitch;
  return facts;
}

Model read_model(const Json& json) {
  require(json.contains("version") && json["version"].is_number_unsigned() && json["version"] > 0, "version",
          "a whole number, from 1");
  if (json["version"] > json_version) {
    throw std::invalid_argument(
        fmt::format("this is version {} of the format, and this peerlane reads up to {}; update peerlane",
                    json["version"].dump(), json_version));
  }
  Model model;
  read(json, "", model);
  refuse_any(excess_in(model));

  std::set<std::string> ids;
  for (const PciDevice* device : model.devices()) {
    require(!device->id.empty() && ids.insert(device->id).second, fmt::format("the id '{}'", device->id),
            "that of exactly one device");
  }
  for (const Measurement& measurement : std::exchange(model.measurements, {})) model.record(measurement);
  if (!json.contains("links")) return model;
  require(json["links"].is_object(), "links", "an object");
  for (const auto& row : json["links"].items()) {
    require(row.value().is_object(), "links." + row.key(), "an object");
    for (const auto& cell : row.value().items()) {
      const std::string path = fmt::format("links.{}.{}", row.key(), cell.key());
      const std::pair ends{plain(row.key()), plain(cell.key())};
      require(ids.contains(ends.first) && ids.contains(ends.second), path, "between devices that are listed");
      if (ends.first != ends.second) model.pairs[ends] = read_link(cell.value(), path);
    }
  }
  return model;
}

}  // namespace

std::string write_json(const Model& model) {
  Json json{{"format", json_format_name}, {"version", json_version}};
  Model copy = model;
  json.update(write(copy));
  for (std::size_t i = 0; i < model.gpus.size(); ++i) {
    if (const auto total = total_nvlink_rate(model.gpus[i])) json["gpus"][i]["nvlink_gb_per_s"] = *total;
  }
  Json& links = json["links"] = Json::object();
  const auto devices = model.devices();
  for (const PciDevice* src : devices) {
    Json& row = links[src->id] = Json::object();
    for (const PciDevice* dst : devices) {
      if (src != dst) row[dst->id] = write_link(model, *src, *dst);
    }
  }
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

bool is_json(std::string_view text) { return Json::accept(text); }

Reading read_json(std::string_view& text, const Place& start) {
  try {
    const std::string_view object = checked_object(text);
    Model model = read_model(Json::parse(object));
    text.remove_prefix(object.size());
    return {.kind = Reading::Kind::saved, .place = start, .model = std::move(model)};
  } catch (const Json::parse_error& error) {
    start.after(text, error.byte - 1).reject("the JSON is damaged or cut short");
  } catch (const Json::exception& error) {
    start.reject(os::printable(error.what()));
  } catch (const std::invalid_argument& error) {
    start.reject(error.what());
  }
}

}  // namespace peerlane::topology
