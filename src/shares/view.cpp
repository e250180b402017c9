#include "shares/view.hpp"

namespace peerlane::shares {

View::View(const View& from, layout::Selection selection)
    : selection_(std::move(selection)),
      region_(from.region_),
      share_(from.share_),
      entry_(from.entry_),
      steps_(from.steps_) {}

View View::after(layout::Step step) const {
  View result(*this, layout::apply(selection_, step));
  if (is_far()) result.steps_.push_back(std::make_shared<const layout::Step>(std::move(step)));
  return result;
}

wire::Target View::target() const {
  wire::Target target{share_->id, entry_, {}};
  for (const auto& step : steps_) target.steps.push_back(*step);
  return target;
}

}  // namespace peerlane::shares
