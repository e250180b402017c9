// Random views against the reference. A failure prints its seed and the views.

#include <stdexcept>

#include "conformance/random_views.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize arena_size{16 * kib, 2};

/// Seeds differ from wiring to wiring, and move on with `--gtest_random_seed`.
std::uint64_t first_seed(const Wiring& wiring) {
  const auto number = [](auto value) { return static_cast<std::uint64_t>(value); };
  return 10'000 * (number(wiring.far) + 10 * number(wiring.near) + 100 * number(wiring.path) +
                   1000 * number(GTEST_FLAG_GET(random_seed)));
}

testing::Message describe(std::uint64_t seed, const RandomViews::Pair& pair) {
  return testing::Message() << "seed " << seed << "\ndst: " << pair.dst << "\nsrc: " << pair.src;
}

/// Counts both outcomes, so that a generator that reaches only one of them is noticed.
class Outcomes {
 public:
  Outcomes() = default;
  Outcomes(const Outcomes&) = delete;
  Outcomes& operator=(const Outcomes&) = delete;
  ~Outcomes() {
    if (testing::Test::HasFailure()) return;
    EXPECT_GT(refused_, 0);
    EXPECT_GT(4 * moved_, tried_);
  }

  /// Expects `copy` to be refused, or else to succeed, in which case the models follow.
  void check(const std::function<Transfer()>& copy, bool refuse, const Reference& dst, Bytes& dst_model,
             const Reference& src, const Bytes& src_model) {
    ++tried_;
    if (refuse) {
      ++refused_;
      ASSERT_TRUE(throws<std::invalid_argument>([&] { copy().wait(patience); }));
      return;
    }
    if (dst.nbytes() > 0) ++moved_;
    ASSERT_NO_THROW(copy().wait(patience));
    dst.scatter(src.gather(src_model), dst_model);
  }

 private:
  int tried_ = 0;
  int moved_ = 0;
  int refused_ = 0;
};

class ViewProperty : public WiredTest {
 protected:
  static int cases() { return GetParam().needs_gpu() ? 200 : 500; }
};

TEST_P(ViewProperty, ReadsWhatTheReferenceSelects) {
  Link link(GetParam(), arena_size);
  link.fill(1);
  for (int index = 0; index < cases(); ++index) {
    const std::uint64_t seed = first_seed(GetParam()) + 5000 + index;
    const Selection selection = RandomViews(seed, arena_size).view();
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << selection);
    const Reference reference = reference_of(selection);
    Bytes actual;
    ASSERT_NO_THROW({
      const View view = link.open(selection, false);
      ASSERT_EQ(view.shape(), reference.shape);
      ASSERT_EQ(view.dtype(), reference.dtype);
      actual = contents(view);
    });
    ASSERT_TRUE(same_bytes(actual, reference.gather(link.far_model)));
  }
}

TEST_P(ViewProperty, CopiesUnlessTheDestinationRepeats) {
  Link link(GetParam(), arena_size);
  Outcomes outcomes;
  for (int index = 0; index < cases(); ++index) {
    const std::uint64_t seed = first_seed(GetParam()) + index;
    const RandomViews::Pair pair = RandomViews(seed, arena_size).pair();
    const Direction direction = directions.at(index % 2);
    SCOPED_TRACE(describe(seed, pair) << "\n" << direction);
    const bool is_get = direction == Direction::get;
    const Reference dst = reference_of(pair.dst);
    link.fill(seed);
    std::optional<View> near;
    std::optional<View> far;
    ASSERT_NO_THROW(near = link.near.view(is_get ? pair.dst : pair.src));
    ASSERT_NO_THROW(far = link.open(is_get ? pair.src : pair.dst));
    ASSERT_NO_FATAL_FAILURE(outcomes.check([&] { return link.copy(direction, *near, *far); }, dst.repeats(),
                                           dst, link.destination_model(direction), reference_of(pair.src),
                                           link.source_model(direction)));
    ASSERT_TRUE(link.matches_models());
  }
}

INSTANTIATE_WIRED(Host, ViewProperty,
                  std::vector<Wiring>{{Path::one_context},
                                      {Path::two_contexts},
                                      {Path::shm, Memory::pageable, Memory::allocated},
                                      {Path::shm},
                                      {Path::network}});
INSTANTIATE_WIRED(Gpu, ViewProperty,
                  std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::gpu},
                                      {Path::one_context, Memory::pinned, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::pageable, Memory::gpu_allocated},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using OverlapProperty = WiredTest;

TEST_P(OverlapProperty, RefusesExactlyWhenBytesRepeatOrMeet) {
  Site site(GetParam().near, {}, arena_size);
  Outcomes outcomes;
  for (int index = 0; index < (GetParam().needs_gpu() ? 500 : 3000); ++index) {
    const std::uint64_t seed = first_seed(GetParam()) + index;
    RandomViews random(seed, arena_size);
    const RandomViews::Pair pair = index % 3 == 0 ? random.pair() : random.related_pair();
    SCOPED_TRACE(describe(seed, pair));
    const Reference dst = reference_of(pair.dst);
    const Reference src = reference_of(pair.src);
    Bytes model = site.arena.fill(seed);
    std::vector<View> views;
    ASSERT_NO_THROW((views = {site.view(pair.dst), site.view(pair.src)}));
    ASSERT_NO_FATAL_FAILURE(outcomes.check([&] { return site.context.copy(views[0], views[1]); },
                                           dst.repeats() || dst.overlaps(src), dst, model, src, model));
    ASSERT_TRUE(same_bytes(site.arena.read(), model));
  }
}

INSTANTIATE_WIRED(Host, OverlapProperty, std::vector<Wiring>{{Path::one_context}});
INSTANTIATE_WIRED(Gpu, OverlapProperty, std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
