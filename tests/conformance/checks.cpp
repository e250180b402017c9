#include "conformance/checks.hpp"

namespace peerlane::test {
namespace {

/// The views of a `CopyShape`, with the far ones opened.
class Operands {
 public:
  Operands(Link& link, const CopyShape& shape, Direction direction) : form_(shape.form) {
    const bool is_put = direction == Direction::put;
    std::vector<View>& near = is_put ? src_ : dst_;
    std::vector<View>& far = is_put ? dst_ : src_;
    for (const Selection& selection : is_put ? shape.src : shape.dst)
      near.push_back(link.near.view(selection));

    const std::vector<Selection>& far_selections = is_put ? shape.dst : shape.src;
    if (form_ == CopyShape::Form::bundle) {
      far = link.open_bundle(far_selections, is_put);
    } else {
      for (const Selection& selection : far_selections) far.push_back(link.open(selection, is_put));
    }
  }

  /// Calls `use(dst, src)` with two views, two lists or two bundles.
  auto pass_to(const auto& use) const {
    if (form_ == CopyShape::Form::view) return use(dst_.front(), src_.front());
    if (form_ == CopyShape::Form::list) return use(dst_, src_);
    return use(numbered(dst_), numbered(src_));
  }

 private:
  CopyShape::Form form_;
  std::vector<View> dst_;
  std::vector<View> src_;
};

}  // namespace

void Checks::copy(const CopyShape& shape, Direction direction) {
  link_.fill(++seed_);
  const Transfer transfer = Operands(link_, shape, direction).pass_to([&](const auto& dst, const auto& src) {
    return link_.near.context.copy(dst, src);
  });
  ASSERT_TRUE(succeeds(transfer));
  shape.apply(link_.destination_model(direction), link_.source_model(direction));
  EXPECT_TRUE(link_.matches_models()) << to_string(transfer.route());

  if (shape.name != "weights") {
    EXPECT_EQ(transfer.nbytes(), shape.nbytes);
  }
  if (shape.nbytes == 0) return;
  EXPECT_EQ(to_string(transfer.lane()), to_string(lane_)) << to_string(transfer.route());
  EXPECT_EQ(transfer.route().fallback, is_fallback_) << to_string(transfer.route());
}

void Checks::plan(const CopyShape& shape, Direction direction) {
  const Plan plan = Operands(link_, shape, direction).pass_to([&](const auto& dst, const auto& src) {
    return link_.near.context.plan(dst, src);
  });
  EXPECT_EQ(to_string(plan.lane()), to_string(lane_));
  for (int start = 0; start < 2; ++start) {
    link_.fill(++seed_);
    shape.apply(link_.destination_model(direction), link_.source_model(direction));
    ASSERT_TRUE(succeeds(plan.start()));
    EXPECT_TRUE(link_.matches_models()) << "start " << start << " of " << to_string(plan.route());
  }
}

void Checks::notice(const CopyShape& shape, Direction direction) {
  link_.fill(++seed_);
  shape.apply(link_.destination_model(direction), link_.source_model(direction));
  const Transfer transfer = Operands(link_, shape, direction).pass_to([&](const auto& dst, const auto& src) {
    return link_.near.context.copy(dst, src, {.notice = shape.name});
  });
  const Bytes seen = link_.far.call(
      [](Site& site, const std::string& expected) {
        const std::optional<Event> event = site.context.next_event(patience);
        if (!event || event->data != expected) throw std::runtime_error("the notice did not come");
        Bytes bytes = site.arena.read();
        site.arena.set(0);
        return bytes;
      },
      shape.name);
  EXPECT_TRUE(same_bytes(seen, link_.far_model));
  ASSERT_TRUE(succeeds(transfer));
  EXPECT_TRUE(same_bytes(link_.near.arena.read(), link_.near_model));
  EXPECT_EQ(link_.far.next_notice(0s), std::nullopt);
}

}  // namespace peerlane::test
