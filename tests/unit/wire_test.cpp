#include <gtest/gtest.h>

#include "peerlane/error.hpp"
#include "wire/data_messages.hpp"
#include "wire/share_messages.hpp"
#include "wire/ticket.hpp"

namespace peerlane::wire {
namespace {

TEST(Ticket, NoDamageToOneCharacterGoesUnnoticed) {
  const std::string token = to_text({random_bits(), 5, random_bits(), {{"::1", 7000}}});
  EXPECT_EQ(parse_token(token).endpoints.at(0).port, 7000);
  for (std::size_t at = 0; at < token.size(); ++at) {
    std::string changed = token;
    changed[at] = token[at] == 'A' ? 'B' : 'A';
    EXPECT_THROW(parse_token(changed), std::invalid_argument) << at;
    EXPECT_THROW(parse_token(token.substr(0, at)), std::invalid_argument) << at;
  }
}

TEST(Codec, AMessageCutShortIsRefusedAndALongerOneIsRead) {
  const std::string bytes = encode(ChunkRequest{route::Direction::put, 1, 2, 3, {{4, 5, {{{}, {6, 7}}}}}});
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(decode<ChunkRequest>(bytes.substr(0, size)), Error) << size;
  }
  EXPECT_EQ(decode<ChunkRequest>(bytes + "a later version's field").targets.at(0).steps.at(0).arguments.at(1),
            7);
}

TEST(Selection, OneFromAPeerMustLieWithinItsMemory) {
  const layout::Segments segments{{0x1000, 0x9000}, {100, 100}};
  const auto restored = [&](std::int64_t origin, FlatSelection::Dim outer, std::int64_t run) {
    return restore({{2, 10}, DType::uint8, true, origin, {std::move(outer), {run, 1, {}}}}, segments);
  };
  EXPECT_EQ(restored(90, {2, layout::segment_stride, {}}, 10).nbytes(), 20);
  EXPECT_EQ(restored(0, {2, 0, {90, 0}}, 10).nbytes(), 20);

  EXPECT_THROW(restored(91, {2, layout::segment_stride, {}}, 10), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, 2 * layout::segment_stride, {}}, 10), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, -10, {}}, 10), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, 0, {91, 0}}, 10), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, std::numeric_limits<std::int64_t>::min(), {}}, 10), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, 10, {}}, 5), std::invalid_argument);
  EXPECT_THROW(restored(0, {2, 0, {0}}, 10), Error);
}

}  // namespace
}  // namespace peerlane::wire
