#include "network/fixture.hpp"

#include <numeric>

namespace peerlane::test {

Pair::Pair(std::int64_t bytes, const Options& near_options, const Options& far_options, Memory memory)
    : whole(tensor_at(0, {bytes})),
      far(Place::fresh_process, memory, far_options, {bytes, 1}),
      near(memory, near_options, {bytes, 1}),
      token(far.share(whole)),
      near_view(near.view(whole)),
      far_view(near.context.open(token, patience)) {}

Transfer Pair::start(Direction direction) {
  direction_ = direction;
  const CopyOptions options{.notice = std::to_string(++seed_)};
  if (direction == Direction::get) {
    far.fill(seed_);
    return near.context.copy(near_view, far_view, options);
  }
  near.arena.fill(seed_);
  return near.context.copy(far_view, near_view, options);
}

testing::AssertionResult Pair::arrives(const Transfer& transfer) {
  if (auto done = succeeds(transfer); !done) return done;
  if (far.next_notice(patience) != std::to_string(seed_))
    return testing::AssertionFailure() << "its notice did not come";
  if (far.next_notice(moment)) return testing::AssertionFailure() << "a second notice came";
  return same_bytes(direction_ == Direction::get ? near.arena.read() : far.read(),
                    random_bytes(near.arena.size(), seed_));
}

std::vector<RailTally> Pair::rails(Lane lane) const {
  std::vector<RailTally> found = near.context.stats().rails;
  std::erase_if(found, [&](const RailTally& rail) { return rail.lane != lane; });
  return found;
}

RailTally Pair::rail(const std::string& far_nic) const {
  const std::vector<RailTally> all = near.context.stats().rails;
  const auto found = std::ranges::find(all, far_nic, &RailTally::far);
  return found == all.end() ? RailTally() : *found;
}

testing::AssertionResult Pair::eventually_has_working(Lane lane, int count) const {
  if (eventually([&] { return std::ranges::count(rails(lane), "", &RailTally::trouble) == count; }))
    return testing::AssertionSuccess();
  auto failure = testing::AssertionFailure();
  for (const RailTally& rail : rails(lane))
    failure << rail.near << " to " << rail.far << ": " << rail.trouble << "\n";
  return failure;
}

void Pair::use_short_runs() {
  constexpr std::int64_t run = 4 * kib;
  std::vector<std::int64_t> backwards(near.arena.size() / run);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  for (View* view : {&near_view, &far_view}) *view = view->reshape({-1, run}).take(0, backwards);
}

bool mentions(const Route& route, std::string_view words) {
  return to_string(route).find(words) != std::string::npos;
}

}  // namespace peerlane::test
