#include "shares/view.hpp"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace peerlane::shares {

/// How a view with a live list was made.
struct View::Recipe {
  View from;
  layout::Step step;
  /// The indices that a `take` step lacks.
  std::optional<View> list{};
};

View::View(const View& from, layout::Selection selection)
    : selection_(std::move(selection)),
      region_(from.region_),
      share_(from.share_),
      entry_(from.entry_),
      steps_(from.steps_),
      effort_(from.effort_) {}

View View::after(layout::Step step) const {
  layout::Effort effort = effort_;
  View result(*this, layout::apply(selection_, step, effort));
  result.effort_ = effort;
  if (is_live()) result.recipe_ = std::make_shared<const Recipe>(Recipe{*this, step});
  if (is_far()) result.steps_.push_back(std::make_shared<const layout::Step>(std::move(step)));
  return result;
}

View View::bytes(std::uint64_t from, std::uint64_t count) const {
  using enum layout::Step::Kind;
  // A slice would count from the end, or stop there.
  if (const auto all = static_cast<std::uint64_t>(selection_.nbytes()); from > all || count > all - from)
    throw std::out_of_range("a range of bytes lies outside its view");
  const layout::Step cut{slice,
                         {0, static_cast<std::int64_t>(from), static_cast<std::int64_t>(from + count), 1}};
  if (selection_.shape.size() == 1 && selection_.dtype == DType::uint8) return after(cut);
  return after({reshape, {-1}}).after({retype, {static_cast<std::int64_t>(DType::uint8)}}).after(cut);
}

View View::taking(std::int64_t axis, const View& list) const {
  const layout::Selection& entries = list.selection();
  const layout::LiveList live{.address = layout::address_of(list.segments().addresses, entries.layout.origin),
                              .gpu = list.device().index(),
                              .entries = entries.shape.front(),
                              .entry_bytes = size_of(entries.dtype)};
  if (live.address % live.entry_bytes != 0)
    throw std::invalid_argument("an index list on a GPU must be aligned to its dtype");
  View result(*this, layout::take(selection_, axis, live));
  const layout::Step step{layout::Step::Kind::take, {axis}};
  result.recipe_ = std::make_shared<const Recipe>(Recipe{*this, step, list});
  return result;
}

std::vector<const View*> View::live_lists() const {
  std::vector<const View*> lists;
  for (const Recipe* recipe = recipe_.get(); recipe != nullptr; recipe = recipe->from.recipe_.get()) {
    if (recipe->list) lists.push_back(&*recipe->list);
  }
  return lists;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the chain of subscripts
View View::resolved(const std::function<std::vector<std::int64_t>(const View&)>& read) const {
  if (!recipe_) return *this;
  layout::Step step = recipe_->step;
  if (recipe_->list) std::ranges::copy(read(*recipe_->list), std::back_inserter(step.arguments));
  return recipe_->from.resolved(read).after(std::move(step));
}

wire::Target View::target() const {
  wire::Target target{share_->id,
                      entry_,
                      {},
                      effort_.spent() + layout::Sequence::effort_for(selection_, segments().addresses)};
  for (const auto& step : steps_) target.steps.push_back(*step);
  return target;
}

}  // namespace peerlane::shares
