#include "conformance/checks.hpp"

#include <algorithm>
#include <cstring>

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

/// The first `length` bytes of some rows that lie `pitch` apart.
struct Rows {
  std::int64_t address;
  std::int64_t pitch;
  std::int64_t length;
  Indices taken;

  std::int64_t address_of(std::size_t row) const { return address + taken[row] * pitch; }
  Selection selection() const {
    const std::int64_t rows = *std::ranges::max_element(taken) + 1;
    return tensor_at(address, {rows, pitch}).take(0, taken).shared().slice(1, 0, length);
  }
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
  expect_lane(transfer.route());
  EXPECT_EQ(transfer.route().fallback, is_fallback_) << to_string(transfer.route());
}

void Checks::plan(const CopyShape& shape, Direction direction) {
  const Plan plan = Operands(link_, shape, direction).pass_to([&](const auto& dst, const auto& src) {
    return link_.near.context.plan(dst, src);
  });
  expect_lane(plan.route());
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

void Checks::every_shape() {
  for (const Direction direction : directions) {
    SCOPED_TRACE(direction);
    for (const CopyShape& shape : copy_shapes()) {
      SCOPED_TRACE(shape.name);
      ASSERT_NO_FATAL_FAILURE(copy(shape, direction));
    }
    for (const char* name : {"paged head slice", "long index lists", "weights"}) {
      SCOPED_TRACE(std::string("plan of ") + name);
      ASSERT_NO_FATAL_FAILURE(plan(copy_shape(name), direction));
    }
    if (link_.wiring.path == Path::one_context) continue;
    for (const char* name : {"paged head slice", "list", "empty"}) {
      SCOPED_TRACE(std::string("notice of ") + name);
      ASSERT_NO_FATAL_FAILURE(notice(copy_shape(name), direction));
    }
  }
}

void Checks::rows(std::int64_t length, std::int64_t gap) {
  const std::int64_t pitch = length + gap;
  const std::int64_t rows = (link_.near.arena.size() - 256) / pitch;
  const std::int64_t count = rows - rows / 16;
  for (const Direction direction : directions) {
    SCOPED_TRACE(testing::Message() << direction << " of " << count << " rows of " << length << " bytes");
    // Each copy pairs the bytes up differently, so none finds its result there already.
    const auto turn = static_cast<std::int64_t>(direction);
    const Rows near{64 + 48 * turn, pitch, length, scattered(count, rows, length + turn)};
    const Rows far{128 + gap % 2, pitch, length, scattered(count, rows, length + 2)};
    const Transfer transfer =
        link_.copy(direction, link_.near.view(near.selection()), link_.open(far.selection()));

    const auto [dst, src] = direction == Direction::get ? std::tie(near, far) : std::tie(far, near);
    for (std::int64_t row = 0; row < count; ++row) {
      std::memcpy(&link_.destination_model(direction)[dst.address_of(row)],
                  &link_.source_model(direction)[src.address_of(row)], length);
    }
    ASSERT_TRUE(succeeds(transfer));
    expect_lane(row_routes_.emplace_back(transfer.route()));
    ASSERT_TRUE(link_.matches_models()) << to_string(transfer.route());
  }
}

void Checks::expect_lane(const Route& route) const {
  EXPECT_EQ(to_string(route.lane), to_string(lane_.value_or(route.lane))) << to_string(route);
}

}  // namespace peerlane::test
