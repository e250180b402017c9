#include <unordered_map>

#include "os/log.hpp"
#include "peerlane/view.hpp"

namespace peerlane {

struct Bundle::Contents {
  std::vector<Entry> entries;
  std::unordered_map<std::string_view, const View*> by_name{};
};

Bundle::Bundle(std::vector<Entry> entries) {
  const auto contents = std::make_shared<Contents>(Contents{std::move(entries)});
  for (const auto& [name, view] : contents->entries) {
    if (!contents->by_name.emplace(name, &view).second) {
      throw std::invalid_argument(fmt::format("a bundle has the name '{}' twice", os::printable(name)));
    }
  }
  contents_ = contents;
}

const View& Bundle::operator[](std::string_view name) const {
  const auto found = contents_->by_name.find(name);
  if (found == contents_->by_name.end())
    throw std::out_of_range(fmt::format("the bundle has no '{}'", os::printable(name)));
  return *found->second;
}

bool Bundle::contains(std::string_view name) const { return contents_->by_name.contains(name); }

std::span<const Bundle::Entry> Bundle::entries() const { return contents_->entries; }

std::uint64_t Bundle::nbytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [name, view] : entries()) bytes += view.nbytes();
  return bytes;
}

Opened::operator View() const {
  if (is_bundle()) throw std::invalid_argument("what was opened is a bundle, not a view");
  return std::get<View>(value_);
}

Opened::operator Bundle() const {
  if (!is_bundle()) throw std::invalid_argument("what was opened is a view, not a bundle");
  return std::get<Bundle>(value_);
}

}  // namespace peerlane
