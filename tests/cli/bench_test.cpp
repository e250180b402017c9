// The benchmark's workloads have their published sizes, and its verification notices each kind of bad copy.

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "bench/pool.hpp"
#include "bench/samples.hpp"
#include "peerlane/error.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

TEST(Workloads, HaveTheirPublishedSizes) {
  const auto expect = [](const char* name, std::uint64_t runs, std::uint64_t bytes) {
    EXPECT_EQ(Workload{name}.runs(), runs) << name;
    EXPECT_EQ(Workload{name}.nbytes(), bytes) << name;
  };
  expect("kv-8b", 32'768, gib);
  expect("kv-70b-tp8", 81'920, 320 * mib);
  expect("kv-reshard", 1'310'720, 320 * mib);
  expect("kv-short", 512, 16 * mib);
  expect("weights", 146, 2 * std::uint64_t{1'235'814'400});
}

TEST(Samples, GiveMedianAndSpread) {
  const Samples samples{{Seconds(100), Seconds(4), Seconds(1), Seconds(3), Seconds(5)}};
  EXPECT_DOUBLE_EQ(samples.median().count(), 4);
  EXPECT_DOUBLE_EQ(samples.spread(), 0.25);
  EXPECT_DOUBLE_EQ((Samples{{Seconds(1), Seconds(2)}}.median().count()), 1.5);
}

/// Two layers of `kv-reshard`, of which source blocks 7 and 3 are to reach blocks 0 and 9.
class Verification : public testing::Test {
 protected:
  Verification() {
    source.fill(expected.source_seed);
    destination.fill(expected.own_seed);
    expected.record({0, 9}, {7, 3});
  }

  void copy(const BlockIds& to_blocks, const View& selected) {
    context.copy(workload.paging().select(to, Role::destination, to_blocks), selected).wait();
  }
  View blocks(const BlockIds& ids) const { return workload.paging().select(from, Role::source, ids); }

  void expect_complaint_about(const std::string& place) const {
    try {
      destination.verify(expected);
      ADD_FAILURE() << "nothing was noticed";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(place), std::string::npos) << error.what();
    }
  }

  Context context;
  Workload workload{.name = "kv-reshard", .shrink = 40};
  Pool source{context, workload, Role::source, {}};
  Pool destination{context, workload, Role::destination, {}};
  View from = source.register_with(context);
  View to = destination.register_with(context);
  Expected expected{.own_seed = 1, .source_seed = 2};
};

TEST_F(Verification, AcceptsTheRightCopy) {
  copy({0, 9}, blocks({7, 3}));
  EXPECT_NO_THROW(destination.verify(expected));
}

TEST_F(Verification, NoticesAMissingBlock) {
  copy({0}, blocks({7}));
  expect_complaint_about("block 9, which should equal block 3");
}

TEST_F(Verification, NoticesSwappedBlocks) {
  copy({0, 9}, blocks({3, 7}));
  expect_complaint_about("should equal");
}

TEST_F(Verification, NoticesSwappedLayers) {
  copy({0, 9}, blocks({7, 3}).take(0, {1, 0}));
  expect_complaint_about("should equal");
}

TEST_F(Verification, NoticesTheWrongHead) {
  copy({0, 9}, from.take(2, {7, 3}).slice(4, 0, 1));
  expect_complaint_about("should equal");
}

TEST_F(Verification, NoticesOneStrayBit) {
  copy({0, 9}, blocks({7, 3}));
  bytes_of(destination.tensors().back()).back() ^= std::byte{1};
  expect_complaint_about("layer 1, block 1023, which no transfer was to touch");
}

TEST(ContiguousVerification, ReadsTheLastByteOfAnOddSize) {
  Context context;
  const Pool pool(context, {.name = "contiguous", .size = 2 * mib + 13}, Role::destination, {});
  pool.fill(2);
  EXPECT_NO_THROW(pool.verify({.source_seed = 2}));
  EXPECT_THROW(pool.verify({.source_seed = 3}), Error);
  bytes_of(pool.tensors().front()).back() ^= std::byte{1};
  EXPECT_THROW(pool.verify({.source_seed = 2}), Error);
}

}  // namespace
}  // namespace peerlane::cli
