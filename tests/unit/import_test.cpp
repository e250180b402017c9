#include "shares/import.hpp"

#include <gtest/gtest.h>

#include "peerlane/error.hpp"

namespace peerlane::shares {
namespace {

/// Chunks of 10 bytes, with these ids.
wire::Offer range_at(std::uint64_t address, const std::vector<std::uint64_t>& chunks) {
  wire::Offer offer{Lane::cuda_ipc, 100 + address, address, 10 * chunks.size()};
  for (const std::uint64_t id : chunks) offer.parts.push_back({id, 10});
  return offer;
}

TEST(Import, ThePartsMustAddUpToTheOffer) {
  for (const std::uint64_t size : {std::uint64_t{19}, std::uint64_t{21}, ~std::uint64_t{0}}) {
    wire::Offer offer = range_at(10, {1, 2});
    offer.size = size;
    EXPECT_THROW(Import({}, offer), Error) << size;
  }
}

TEST(Import, OnlyOtherMemoryAtAnAddressOfTheSameOwnerContradicts) {
  const Import kept({}, range_at(10, {1, 2, 3}));
  EXPECT_FALSE(kept.contradicts(Import({}, range_at(30, {3, 4}))));
  EXPECT_FALSE(kept.contradicts(Import({}, range_at(40, {9}))));
  EXPECT_TRUE(kept.contradicts(Import({}, range_at(0, {7, 1, 9}))));
  EXPECT_TRUE(kept.contradicts(Import({}, {Lane::cuda_ipc, 9, 39, 5})));
  peers::Terms stranger;
  stranger.address_space = 1;
  EXPECT_FALSE(kept.contradicts(Import(stranger, range_at(10, {9}))));
}

TEST(Import, IsNotSharedWithAPeerThatOnlyClaimsToBeTheSameProcess) {
  peers::Terms owner;
  peers::Terms other = owner;
  ++other.context[0];
  EXPECT_NE(Import::of(owner, range_at(10, {1})), Import::of(other, range_at(10, {1})));
  // The kernel vouches for a PID.
  owner.pid = other.pid = 7;
  EXPECT_EQ(Import::of(owner, range_at(10, {1})), Import::of(other, range_at(10, {1})));
}

}  // namespace
}  // namespace peerlane::shares
