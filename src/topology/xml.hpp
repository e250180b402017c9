#pragma once

#include <fmt/core.h>

#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "os/log.hpp"
#include "topology/limits.hpp"
#include "topology/spelling.hpp"
#include "topology/text.hpp"

namespace peerlane::topology {

/// A parsed document that knows the line of each element. The text must outlive it.
class Xml {
 public:
  Xml(std::string_view text, Place start) : text_(text), start_(std::move(start)) {
    start_.reject_any(limits::xml_bytes.excess(text.size()));
    const auto result =
        document_.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
    if (!result) {
      start_.after(text, result.offset)
          .reject(fmt::format("the XML is damaged or cut short ({})", lower(result.description())));
    }
  }

  pugi::xml_node root() const { return document_.document_element(); }

  [[noreturn]] void reject(pugi::xml_node node, std::string_view cause) const {
    start_.after(text_, node.offset_debug()).reject(cause);
  }

  std::string bus_id(pugi::xml_node node, const char* attribute) const {
    const char* text = node.attribute(attribute).value();
    std::string bus_id = canonical_bus_id(text);
    if (bus_id.empty())
      reject(node, fmt::format("{}=\"{}\" is no PCI bus id", attribute, os::printable(text)));
    return bus_id;
  }

  /// The readers recurse, and no machine is nearly this deep.
  void check_depth(pugi::xml_node node) const {
    std::size_t depth = 0;
    for (pugi::xml_node above = node; !above.empty(); above = above.parent()) ++depth;
    if (depth > limits::xml_depth.most)
      reject(node, "the elements are nested too deeply: " + limits::xml_depth.excess(depth));
  }

  /// Of what has been read by the time of that element.
  void check_size(pugi::xml_node node, const Model& model) const {
    if (const std::string cause = excess_in_counts(model); !cause.empty()) reject(node, cause);
  }

 private:
  std::string_view text_;
  Place start_;
  pugi::xml_document document_;
};

}  // namespace peerlane::topology
