#include "transfer/planning/pairs.hpp"

#include <algorithm>
#include <stdexcept>

#include "layout/overlap.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::transfer {
namespace {

using shares::View;

std::uint64_t address_space_of(const View& view) {
  return view.is_far() ? view.share()->peer->terms().address_space : os::address_space();
}

layout::Access access_to(const View& view, bool writes) {
  return {&view.selection(), view.segments().addresses, writes};
}

/// A checkpoint often holds a tied weight twice, so this is no error. But if the two differ, one is lost.
void warn_of_untied_source(const std::string& skipped, const std::string& taken) {
  static std::atomic<bool> warned;
  if (warned.exchange(true)) return;
  os::log(LogLevel::warning,
          "'{0}' and '{1}' are tied in the destination but not in the source, so only '{1}' is copied",
          os::printable(skipped), os::printable(taken));
}

class Checker {
 public:
  explicit Checker(std::span<const Pair> pairs) : pairs_(pairs), is_repeat_(pairs.size()) {}

  std::vector<Pair> check() {
    for (std::size_t pair = 0; pair < pairs_.size(); ++pair) check_alone(pair);
    if (pairs_.size() > 1) mark_repeats();
    check_overlap();
    std::vector<Pair> kept;
    kept.reserve(pairs_.size());
    for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (!is_repeat_[pair]) kept.push_back(pairs_[pair]);
    }
    return kept;
  }

 private:
  /// Such as "the source of pair 3".
  std::string the(std::string_view side, std::size_t pair) const {
    if (pairs_[pair].name != nullptr)
      return fmt::format("the {} of '{}'", side, os::printable(*pairs_[pair].name));
    return pairs_.size() == 1 ? fmt::format("the {}", side) : fmt::format("the {} of pair {}", side, pair);
  }

  bool is_empty(std::size_t pair) const { return pairs_[pair].dst->selection().nbytes() == 0; }

  void check_alone(std::size_t pair) const {
    const View& dst = *pairs_[pair].dst;
    const View& src = *pairs_[pair].src;
    if (!pairs_[pair].as_bytes && dst.selection().shape != src.selection().shape) {
      throw std::invalid_argument(
          fmt::format("{} has shape {}, but the source has shape {}", the("destination", pair),
                      layout::to_string(dst.selection().shape), layout::to_string(src.selection().shape)));
    }
    if (!pairs_[pair].as_bytes && dst.selection().dtype != src.selection().dtype) {
      throw std::invalid_argument(fmt::format(
          "{} has dtype {}, but the source has dtype {}; a copy never converts, and view(dtype) reinterprets",
          the("destination", pair), to_string(dst.selection().dtype), to_string(src.selection().dtype)));
    }
    if (dst.is_far() && src.is_far()) {
      throw std::invalid_argument(
          fmt::format("{} and the source are both far; one side must be memory of this process",
                      the("destination", pair)));
    }
    if (dst.writable()) return;
    if (!dst.is_far())
      throw std::invalid_argument(fmt::format("{} is read-only memory", the("destination", pair)));
    throw AccessDenied(
        fmt::format("{} is read-only; its owner must share it with writable=True", the("destination", pair)));
  }

  static bool same_memory(const View& a, const View& b) {
    return address_space_of(a) == address_space_of(b) && !a.is_live() && !b.is_live() &&
           layout::same_bytes(access_to(a, true), access_to(b, true));
  }

  void mark_repeats() {
    std::vector<std::pair<layout::Address, std::size_t>> starts;
    for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (!is_empty(pair))
        starts.emplace_back(layout::first_address(access_to(*pairs_[pair].dst, true)), pair);
    }
    std::ranges::sort(starts);
    for (auto start = starts.begin(); start != starts.end(); ++start) {
      const Pair& earlier = pairs_[start->second];
      const auto is_tied = [&](const Pair& later) {
        if (!same_memory(*earlier.dst, *later.dst)) return false;
        if (same_memory(*earlier.src, *later.src)) return true;
        if (earlier.name != nullptr) warn_of_untied_source(*earlier.name, *later.name);
        return earlier.name != nullptr;
      };
      for (auto next = start + 1;
           next != starts.end() && next->first == start->first && !is_repeat_[start->second]; ++next) {
        is_repeat_[start->second] = is_tied(pairs_[next->second]);
      }
    }
  }

  void check_overlap() const {
    std::vector<std::uint64_t> spaces;
    for (const Pair& pair : pairs_) {
      const std::uint64_t space = address_space_of(*pair.dst);
      if (std::ranges::find(spaces, space) != spaces.end()) continue;
      spaces.push_back(space);
      check_overlap_in(space);
    }
  }

  void check_overlap_in(std::uint64_t space) const {
    std::vector<layout::Access> accesses;
    std::vector<std::size_t> pair_of;
    for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (is_repeat_[pair] || is_empty(pair)) continue;
      for (const bool writes : {true, false}) {
        const View& view = writes ? *pairs_[pair].dst : *pairs_[pair].src;
        // A revoked view's addresses may have been reused. Its transfer fails anyway, and should say why.
        if (address_space_of(view) != space || (view.is_far() && view.share()->is_known_revoked())) continue;
        // What a list on a GPU selects is not known yet.
        if (view.is_live()) continue;
        accesses.push_back(access_to(view, writes));
        pair_of.push_back(pair);
      }
    }
    const auto overlap = layout::find_overlap(accesses);
    if (!overlap) return;
    const std::string writer = the("destination", pair_of[overlap->writer]);
    if (overlap->other == overlap->writer) {
      const auto index = accesses[overlap->writer].selection->repeated_index;
      throw std::invalid_argument(
          index ? fmt::format("{} repeats index {}, so it would be written twice", writer, *index)
                : fmt::format("{} overlaps itself, so some bytes would be written twice", writer));
    }
    const bool both_write = accesses[overlap->other].writes;
    throw std::invalid_argument(
        fmt::format("{} overlaps {}: they share bytes{}", writer,
                    the(both_write ? "destination" : "source", pair_of[overlap->other]),
                    both_write ? ", which would be written twice" : "; copy through a separate buffer"));
  }

  std::span<const Pair> pairs_;
  std::vector<bool> is_repeat_;
};

}  // namespace

std::vector<Pair> check_pairs(std::span<const Pair> pairs) { return Checker(pairs).check(); }

}  // namespace peerlane::transfer
