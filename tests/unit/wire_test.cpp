#include <gtest/gtest.h>

#include <set>

#include "peerlane/error.hpp"
#include "sample_messages.hpp"

namespace peerlane::wire {
namespace {

constexpr auto uint8 = static_cast<std::uint8_t>(DType::uint8);

template <class T>
T sent(const T& value) {
  return decode<T>(encode(value));
}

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

TEST(Ticket, AForgedOneHasFewEndpointsAndPrintableHosts) {
  const Ticket forged{.share = 1, .endpoints = std::vector<os::Endpoint>(500, {"\x1b[2J", 1})};
  const Ticket ticket = parse_token(to_text(forged));
  EXPECT_EQ(ticket.endpoints.size(), Ticket::max_endpoints);
  EXPECT_EQ(ticket.endpoints[0].host, "?[2J");
}

TEST(Codec, EveryTypeHasASample) {
  std::set<Type> types;
  for (const Frame& frame : test::sample_frames()) types.insert(frame.type);
  EXPECT_EQ(types.erase(Type::hello), 1);
  EXPECT_EQ(types.size(), static_cast<std::size_t>(*types.rbegin()));
}

TEST(Codec, AnUnknownEnumIsMalformed) {
  const auto check = []<class Enum>(Enum last) {
    EXPECT_EQ(sent(last), last);
    EXPECT_THROW(sent(static_cast<Enum>(static_cast<int>(last) + 1)), Error);
  };
  check(last_of(Lane()));
  check(last_of(route::Direction()));
  check(last_of(layout::Step::Kind()));
  check(last_of(Carriage()));
  check(last_of(Purpose()));
  check(last_of(Envelope::Kind()));
}

TEST(Codec, ALaterVersionsFailureOrDTypeDoesNotCostTheMessage) {
  EXPECT_EQ(sent(os::Failure::Kind{200}), os::Failure::Kind::other);
  EXPECT_EQ(sent(os::Failure::Kind::unsupported), os::Failure::Kind::unsupported);
  const FlatSelection flat = sent(FlatSelection{{0}, 200});
  layout::Effort effort;
  EXPECT_THROW(restore(flat, {}, effort), std::invalid_argument);
}

TEST(Codec, TextForPeopleArrivesPrintableAndDataAsItIs) {
  const std::string text = "\x1b[2J\n\xff";
  const std::string shown = "?[2J??";
  const Region region = sent(Region{.obstacle = text, .domain = text, .place = {0, text}});
  const QueuePairOffer offer = sent(QueuePairOffer{text, {}, text, {}});
  for (const std::string& arrived :
       {region.obstacle, region.domain, region.place.pci_path, offer.port, offer.from_port,
        sent(route::Nic{text}).name, sent(os::Failure{{}, text}).message,
        sent(Admission{.remark = text}).remark})
    EXPECT_EQ(arrived, shown);
  EXPECT_LT(sent(os::Failure{{}, std::string(1 << 20, 'a')}).message.size(), 2000);
  EXPECT_EQ(sent(Notice{text}).data, text);
  EXPECT_EQ(sent(Opened::Entry{text, 0, {}}).name, text);
}

TEST(Codec, TheListsOfOneMessageHaveALimitTogether) {
  // One target, whose steps are announced and never come.
  const auto with_steps = [](std::size_t count) {
    return decode<std::vector<Target>>(
        encode(std::uint32_t{1}, std::uint64_t{0}, std::uint32_t{0}, static_cast<std::uint32_t>(count)));
  };
  EXPECT_THROW(with_steps(max_records), Unsupported);
  EXPECT_EQ(with_steps(0).size(), 1);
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
    layout::Effort effort;
    return restore({{2, 10}, uint8, true, origin, {std::move(outer), {run, 1, {}}}}, segments, effort);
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

TEST(Selection, AFewDimsCannotAskForMillionsOfChecks) {
  // Each dim goes to the next segment, so 2^24 runs lie in only 25 of them.
  constexpr std::size_t dims = 24;
  const layout::Segments segments{std::vector<layout::Address>(dims + 1),
                                  std::vector<std::uint64_t>(dims + 1, 1)};
  const FlatSelection flat{
      {1 << dims}, uint8, false, 0, std::vector<FlatSelection::Dim>(dims, {2, layout::segment_stride, {}})};
  layout::Effort effort(max_opening_effort);
  EXPECT_THROW(restore(flat, segments, effort), Unsupported);
}

TEST(Segments, ThoseFromAPeerMustBePossible) {
  EXPECT_NO_THROW(layout::check_segments({{1}, {layout::max_segment_bytes}}));
  EXPECT_THROW(layout::check_segments({{1}, {layout::max_segment_bytes + 1}}), std::invalid_argument);
  EXPECT_THROW(layout::check_segments({{~layout::Address{0} - 5}, {10}}), std::invalid_argument);
  EXPECT_THROW(layout::check_segments({{1, 2}, {1}}), std::invalid_argument);
  const std::vector<std::uint64_t> many(layout::max_segments + 1);
  EXPECT_THROW(layout::check_segments({many, many}), std::invalid_argument);
}

}  // namespace
}  // namespace peerlane::wire
