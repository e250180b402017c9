// That views stay compact. That they select the right bytes is the conformance suite's business.

#include <gtest/gtest.h>

#include "layout/align.hpp"
#include "layout/sequence.hpp"
#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

using Kind = Step::Kind;

/// Addresses are only computed with here, never followed.
Tensor tensor_at(Address address, Shape shape, std::vector<std::int64_t> strides = {}) {
  return {reinterpret_cast<void*>(address), std::move(shape), DType::bfloat16, std::move(strides)};
}

Described paged_cache() {
  std::vector<Tensor> layers;
  for (Address layer = 1; layer <= 32; ++layer)
    layers.push_back(tensor_at(layer << 32, {2, 1024, 16, 8, 128}));
  return describe(layers, true);
}

Selection after(Selection selection, const std::vector<Step>& steps) {
  for (const Step& step : steps) selection = apply(selection, step);
  return selection;
}

std::size_t table_entries(const Selection& selection) {
  std::size_t entries = 0;
  for (const Dim& dim : selection.layout.dims) entries += dim.table ? dim.table->offsets.size() : 0;
  return entries;
}

const Step four_blocks{Kind::take, {2, 7, 3, 9, 1}};

TEST(Layout, PagingAndReshardingNeedOnlyTheBlockIds) {
  const Selection view = after(paged_cache().whole, {four_blocks, {Kind::slice, {-2, 2, 4, 1}}});
  EXPECT_EQ(table_entries(view), 4);
  EXPECT_EQ(view.layout.run_bytes(), 2 * 128 * 2);
  EXPECT_TRUE(view.distinct);
}

TEST(Layout, JoiningBlocksKeepsTheirRuns) {
  const Selection view = after(paged_cache().whole, {four_blocks, {Kind::reshape, {32, 2, 2, 32, 8, 128}}});
  EXPECT_EQ(table_entries(view), 4);
  EXPECT_EQ(view.layout.run_bytes(), 32 << 10);
}

TEST(Layout, HeadMajorOrderKeepsStrides) {
  const Selection view = after(paged_cache().whole, {four_blocks, {Kind::permute, {0, 1, 2, 4, 3, 5}}});
  EXPECT_EQ(table_entries(view), 4);
  EXPECT_EQ(view.layout.run_bytes(), 256);
}

TEST(Layout, NeighbouringBlocksMergeIntoOneRun) {
  const Selection view = after(paged_cache().whole, {{Kind::take, {2, 5, 6, 7}}});
  EXPECT_EQ(table_entries(view), 0);
  EXPECT_EQ(view.layout.run_bytes(), 3 * (32 << 10));
}

TEST(Layout, ViewsThatTouchAreOneRunOnlyWithinATensor) {
  Sequence sequence;
  for (const Address address : {1000, 1200}) {
    const Tensor tensor = tensor_at(address, {100});
    const Described described = describe({&tensor, 1}, false);
    for (const std::int64_t from : {0, 50})
      sequence.append(apply(described.whole, {Kind::slice, {0, from, from + 50, 1}}),
                      described.segments.addresses);
  }
  EXPECT_EQ(sequence.runs(), 2);
  EXPECT_EQ(Cursor(sequence, 0).peek().bytes, 200);
}

TEST(Layout, AViewTooIrregularToTabulateIsRefused) {
  const Selection flat = after(paged_cache().whole, {{Kind::reshape, {-1}}});
  EXPECT_THROW(apply(flat, {Kind::slice, {0, 1, 1'000'000'000, 3}}), Unsupported);
}

TEST(Layout, TenTimesTheLargestWorkloadTakesLittleEffort) {
  const Tensor layer = tensor_at(1 << 20, {80, 2, 10240, 16, 2, 128});
  Step blocks{Kind::take, {2}};
  for (std::int64_t i = 0; i < 5120; ++i) blocks.arguments.push_back(i * 7 % 10240);
  Effort effort;
  const Selection view =
      apply(apply(describe({&layer, 1}, false).whole, blocks, effort), {Kind::select, {4, 1}}, effort);
  EXPECT_EQ(view.nbytes() / view.layout.run_bytes(), 13'107'200);
  EXPECT_EQ(effort.spent(), 5120);
}

TEST(Layout, EachStepsTableCountsAgainstOneEffort) {
  const Selection flat = after(paged_cache().whole, {four_blocks, {Kind::reshape, {-1}}});
  const Step thousand{Kind::slice, {0, 0, 3000, 3}};
  Effort effort(2500);
  apply(flat, thousand, effort);
  apply(flat, thousand, effort);
  EXPECT_THROW(apply(flat, thousand, effort), Unsupported);
}

TEST(Layout, ANumberBeyondTheDTypesIsNoneOfThem) {
  EXPECT_THROW(apply(paged_cache().whole, {Kind::retype, {256 + static_cast<int>(DType::uint8)}}),
               std::invalid_argument);
}

TEST(Layout, AnEmptyViewCannotGrowBeyondTheLimitByItsDType) {
  const Selection empty{{std::int64_t{1} << 56, 0}, DType::uint8, {}};
  EXPECT_THROW(apply(empty, {Kind::retype, {static_cast<int>(DType::int64)}}), std::invalid_argument);
}

TEST(Layout, AnErrorDoesNotQuoteAnEndlessList) {
  EXPECT_LT(to_string(std::vector<std::int64_t>(100'000)).size(), 1000);
}

TEST(Layout, TwoChannelsLastTensorsAreCopiedAsOneRun) {
  const Tensor image = tensor_at(1 << 20, {4, 3, 20, 10}, {1200, 2, 60, 6});
  const Selection view = describe({&image, 1}, false).whole;
  const auto order = better_axis_order(view, view);
  ASSERT_TRUE(order);
  EXPECT_EQ(apply(view, *order).layout.run_bytes(), view.nbytes());
}

TEST(Layout, ScatteredBlocksAreReadInTheOrderOfTheirAddresses) {
  const Selection cache = paged_cache().whole;
  const Selection src = apply(cache, four_blocks);
  const Selection dst = after(cache, {{Kind::take, {2, 0, 8, 2, 5}}});
  const auto order = better_block_order(dst, src);
  ASSERT_TRUE(order);
  EXPECT_EQ(order->arguments, (std::vector<std::int64_t>{2, 3, 1, 0, 2}));
  EXPECT_FALSE(better_block_order(apply(dst, *order), apply(src, *order)));
  EXPECT_FALSE(better_block_order(apply(cache, {Kind::slice, {2, 0, 4, 1}}), src))
      << "it would cut long runs";
}

TEST(Layout, ACursorMayStartInTheMiddleOfARun) {
  const Described cache = paged_cache();
  Sequence sequence;
  sequence.append(apply(cache.whole, four_blocks), cache.segments.addresses);
  constexpr std::uint64_t block = 32 << 10;
  Cursor cursor(sequence, 8 * block - 10);  // Near the end of the first layer.
  EXPECT_EQ(cursor.take(100).address, (Address{1} << 32) + (1024 + 2) * block - 10);
  EXPECT_EQ(cursor.peek().address, (Address{2} << 32) + 7 * block);
  EXPECT_EQ(cursor.peek().bytes, block);
}

TEST(Layout, ChunksSpreadEvenlyOverThreads) {
  EXPECT_EQ(chunk_bytes(320 << 20, 32 << 20, 8), 20 << 20);
  EXPECT_EQ(chunk_bytes(16 << 20, 32 << 20, 8), 2 << 20);
  EXPECT_GE(chunk_bytes(100, 32 << 20, 8), 100);
  EXPECT_GT(chunk_bytes(0, 32 << 20, 8), 0);
}

}  // namespace
}  // namespace peerlane::layout
