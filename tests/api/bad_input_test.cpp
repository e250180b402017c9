// Copies that must be refused, with no byte changed, and their close relatives that must not be.

#include <stdexcept>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

using std::invalid_argument;

const Selection grid = tensor_at(64, {8, 16}, DType::int32);

class BadInput : public LinkedTest {
 protected:
  /// Both `copy` and `plan` must throw, and leave all memory as it was.
  template <class Expected = invalid_argument, class Operand>
  testing::AssertionResult refused(const Operand& dst, const Operand& src,
                                   const std::vector<std::string>& words = {}) {
    if (auto result = throws<Expected>([&] { context().copy(dst, src).wait(patience); }, words); !result)
      return result;
    if (auto result = throws<Expected>([&] { context().plan(dst, src); }, words); !result)
      return result << " (plan)";
    return link().matches_models();
  }

  View near() { return link().near.view(grid); }
  View far(bool writable = true) { return link().open(grid, writable); }
};

TEST_P(BadInput, UnequalShapes) {
  EXPECT_TRUE(refused(near(), far().slice(0, 0, 7), {"8", "7"}));
  EXPECT_TRUE(refused(far(), near().reshape({16, 8})));
  EXPECT_TRUE(refused(near(), far().reshape({1, 8, 16})));
  EXPECT_TRUE(refused(near().slice(0, 0, 0), far().slice(1, 0, 0)));
}

TEST_P(BadInput, UnequalDTypes) {
  EXPECT_TRUE(refused(near(), far().view(DType::float32), {"int32", "float32"}));
}

TEST_P(BadInput, UnequalLists) {
  const View a = near();
  const View b = far();
  EXPECT_TRUE(refused(std::vector{a.select(0, 0), a.select(0, 1)}, std::vector{b.select(0, 0)}));
  // The first pair is fine, and must not move either.
  EXPECT_TRUE(
      refused(std::vector{a.select(0, 0), a.select(0, 1)}, std::vector{b.select(0, 0), b.select(1, 1)}));
}

TEST_P(BadInput, UnequalBundleNames) {
  const Bundle dst({{"weight", near().select(0, 0)}, {"bias", near().select(0, 1)}});
  const View row = far().select(0, 0);
  EXPECT_TRUE(refused(dst, Bundle({{"weight", row}}), {"bias"}));
  EXPECT_TRUE(refused(dst, Bundle({{"weight", row}, {"scale", row}})));
  EXPECT_TRUE(refused(dst, Bundle({{"weight", row}, {"bias", row}, {"scale", row}}), {"scale"}));
  EXPECT_TRUE(refused(dst, Bundle({{"weight", row}, {"bias", row.slice(0, 0, 3)}}), {"bias"}));
}

TEST_P(BadInput, RepeatedDestination) {
  EXPECT_TRUE(refused(near().take(0, {1, 5, 1}), far().slice(0, 0, 3)));
  EXPECT_TRUE(refused(far().take(0, {1, 5, 1}), near().slice(0, 0, 3)));
  EXPECT_TRUE(refused(link().open(grid.take(0, {1, 5, 1}).shared()), near().slice(0, 0, 3)));
  EXPECT_TRUE(refused(link().near.view(tensor_at(64, {8, 16}, DType::int32, {0, 4})), far()));
}

TEST_P(BadInput, DestinationsThatMeetEachOther) {
  for (const auto& [dst, src] : {std::pair(near(), far()), std::pair(far(), near())}) {
    const std::vector<View> meeting{dst.slice(0, 0, 3), dst.slice(0, 2, 5)};
    const std::vector<View> sources{src.slice(0, 0, 3), src.slice(0, 4, 7)};
    EXPECT_TRUE(refused(meeting, sources));
    EXPECT_TRUE(refused(numbered(meeting), numbered(sources)));
    EXPECT_TRUE(refused(std::vector{meeting[0], meeting[0]}, sources));
  }
}

TEST_P(BadInput, AListMayRepeatAWholePair) {
  const View dst = near();
  const View src = far();
  ASSERT_TRUE(succeeds(context().copy(std::vector{dst, dst}, std::vector{src, src})));
  link().expect_copied(Direction::get, grid, grid);
  EXPECT_TRUE(link().matches_models());
}

TEST_P(BadInput, BundlesMayListTheirNamesInAnyOrder) {
  const View dst = near();
  const View src = far();
  ASSERT_TRUE(succeeds(context().copy(Bundle({{"a", dst.select(0, 0)}, {"b", dst.select(0, 1)}}),
                                      Bundle({{"b", src.select(0, 4)}, {"a", src.select(0, 6)}}))));
  link().expect_copied(Direction::get, grid.take(0, {0, 1}), grid.take(0, {6, 4}));
  EXPECT_TRUE(link().matches_models());
}

TEST_P(BadInput, SourceAndDestinationShareBytes) {
  const View view = near();
  EXPECT_TRUE(refused(view, view));
  EXPECT_TRUE(refused(view.slice(0, 0, 4), view.slice(0, 3, 7)));
  // Through two registrations, by one byte.
  EXPECT_TRUE(refused(link().near.view(tensor_at(64, {100})), link().near.view(tensor_at(163, {100}))));
  // One pair of a list writes what another reads.
  EXPECT_TRUE(refused(std::vector{view.select(0, 0), view.select(0, 1)},
                      std::vector{view.select(0, 1), view.select(0, 2)}));
}

TEST_P(BadInput, ReadOnlyNearMemory) {
  Tensor tensor = link().near.arena.tensors(grid).front();
  tensor.read_only = true;
  const View read_only = context().register_memory(tensor);
  EXPECT_FALSE(read_only.writable());
  EXPECT_TRUE(refused(read_only, far(), {"read-only"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { read_only.share({.writable = true}); }, {"read-only"}));
  EXPECT_TRUE(succeeds(context().copy(far(), read_only)));
}

TEST_P(BadInput, AShareThatIsNotWritable) {
  EXPECT_FALSE(far(false).writable());
  EXPECT_TRUE(refused<AccessDenied>(far(false), near(), {"writable"}));
  EXPECT_TRUE(refused<AccessDenied>(far(false).select(0, 1), near().select(0, 1)));
}

TEST_P(BadInput, TwoFarSides) { EXPECT_TRUE(refused(far().slice(0, 0, 4), far().slice(0, 4, 8), {"far"})); }

TEST_P(BadInput, AFarViewCannotBeSharedOn) {
  EXPECT_TRUE(throws<invalid_argument>([&] { far().share(); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { numbered({near(), far()}).share(); }));
}

TEST_P(BadInput, AClosedRegion) {
  const Region region = link().near.region(grid);
  const View row = region.select(0, 1);
  region.close();
  EXPECT_TRUE(refused<Revoked>(row, far().select(0, 0)));
  EXPECT_TRUE(refused<Revoked>(far().select(0, 0), row));
  EXPECT_TRUE(throws<Revoked>([&] { row.share(); }));
  EXPECT_NO_THROW(region.close());
}

TEST_P(BadInput, Notices) {
  const View view = near();
  const std::string longest(64 * kib, 'n');
  EXPECT_TRUE(throws<invalid_argument>(
      [&] { context().copy(view.select(0, 0), view.select(0, 1), {.notice = "to whom"}); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { context().copy(view, far(), {.notice = longest + "n"}); }));
  EXPECT_TRUE(link().matches_models());

  for (const std::string& notice : {longest, std::string(), std::string("a\0b", 3)}) {
    ASSERT_TRUE(succeeds(context().copy(view, far(), {.notice = notice})));
    EXPECT_TRUE(link().far.next_notice(patience) == notice) << "of " << notice.size() << " bytes";
  }
}

INSTANTIATE_WIRED(Host, BadInput,
                  std::vector<Wiring>{{Path::two_contexts},
                                      {Path::shm, Memory::pageable, Memory::allocated},
                                      {Path::network}});
INSTANTIATE_WIRED(Gpu, BadInput, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

TEST(TwoContexts, OverlapIsSeenThroughAShare) {
  Site owner;
  Context other;
  const Bytes before = owner.arena.fill(1);
  const View far = other.open(owner.view(tensor_at(64, {100})).share(), patience);
  const View near = owner.arena.register_with(other, tensor_at(100, {100}));
  EXPECT_TRUE(throws<invalid_argument>([&] { other.copy(near, far).wait(patience); }));
  EXPECT_TRUE(same_bytes(owner.arena.read(), before));
}

using PlainCopy = LinkedTest;

TEST_P(PlainCopy, MovesStridedTensors) {
  const Selection near = tensor_at(65, {30, 7}, DType::int16, {2, 64});
  const Selection far = tensor_at(9000, {30, 7}, DType::int16, {-20, 2});
  copy(link().near.arena.tensors(near).front(), link().far.site().arena.tensors(far).front());
  link().expect_copied(Direction::get, near, far);
  EXPECT_TRUE(link().matches_models());
}

TEST_P(PlainCopy, RefusesBadInput) {
  const auto tensor = [&](const Selection& selection) {
    return link().near.arena.tensors(selection).front();
  };
  const Tensor src = tensor(tensor_at(64, {100}));
  Tensor read_only = tensor(tensor_at(1024, {100}));
  read_only.read_only = true;
  for (const Tensor& dst :
       {read_only, tensor(tensor_at(1024, {99})), tensor(tensor_at(1024, {100}, DType::int8)),
        tensor(tensor_at(1024, {100}, DType::uint8, {0})), tensor(tensor_at(163, {100}))}) {
    EXPECT_TRUE(throws<invalid_argument>([&] { copy(dst, src); }));
  }
  EXPECT_TRUE(link().matches_models());
}

INSTANTIATE_WIRED(Host, PlainCopy, std::vector<Wiring>{{Path::one_context}});
INSTANTIATE_WIRED(Gpu, PlainCopy,
                  std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::gpu},
                                      {Path::one_context, Memory::gpu, Memory::pageable},
                                      {Path::one_context, Memory::pageable, Memory::gpu},
                                      {Path::one_context, Memory::pinned, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
