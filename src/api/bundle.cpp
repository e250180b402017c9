#include <array>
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

namespace {

template <class Wanted>
Wanted opened_as(const std::variant<View, Bundle, Signal>& value, std::string_view wanted) {
  constexpr std::array names{"view", "bundle", "signal"};
  if (const auto* found = std::get_if<Wanted>(&value)) return *found;
  throw std::invalid_argument(
      fmt::format("what was opened is a {}, not a {}", names.at(value.index()), wanted));
}

}  // namespace

Opened::operator View() const { return opened_as<View>(value_, "view"); }
Opened::operator Bundle() const { return opened_as<Bundle>(value_, "bundle"); }
Opened::operator Signal() const { return opened_as<Signal>(value_, "signal"); }

}  // namespace peerlane
