#include "copier/program.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "copier/kernel_body.hpp"

namespace peerlane::copier {
namespace {

static_assert(kernel::segment_shift == layout::segment_shift);

using kernel::Word;

struct Steps {
  Word stride;
  Word at;
};

/// The entries count from the table's lowest offset, in the largest power of two that divides them all.
Steps append_table(Program& program, const layout::Table& table) {
  Word all_bits = 0;
  for (const layout::Offset offset : table.offsets) all_bits |= offset - table.hull.low;
  const int shift = std::countr_zero(all_bits) % 64;
  const Word width = std::bit_ceil(std::max<Word>(std::bit_width(all_bits >> shift), 16));

  const std::size_t at = program.size();
  program.resize(at + (table.offsets.size() * width + 63) / 64);
  const auto store_as = [&]<class Entry>(Entry) {
    auto* next = reinterpret_cast<std::byte*>(program.data() + at);
    for (const layout::Offset offset : table.offsets) {
      const auto entry = static_cast<Entry>(static_cast<Word>(offset - table.hull.low) >> shift);
      std::memcpy(std::exchange(next, next + sizeof entry), &entry, sizeof entry);
    }
  };
  width == 16 ? store_as(std::uint16_t{}) : width == 32 ? store_as(std::uint32_t{}) : store_as(Word{});
  return {Word{1} << shift, at | width << kernel::entry_width_shift};
}

Steps append_live_table(Program& program, const layout::LiveList& list) {
  const std::size_t at = program.size();
  program.insert(program.end(), {list.address, static_cast<Word>(list.bound)});
  return {static_cast<Word>(list.stride),
          at | list.entry_bytes * 8 << kernel::entry_width_shift | kernel::live_table};
}

/// Gives where it is, and moves `origin` by what the tables leave out.
Word append_pattern(Program& program, const layout::Sequence::Pattern& pattern, Word& origin) {
  const std::size_t at = program.size();
  program.resize(at + kernel::words_per_pattern + kernel::words_per_dim * pattern.dims.size());
  const Word segments_at = pattern.segments.empty() ? 0 : program.size();
  program.insert(program.end(), pattern.segments.begin(), pattern.segments.end());
  std::size_t next = at;
  for (const Word word : {pattern.run_bytes, segments_at, pattern.dims.size()}) program[next++] = word;
  for (auto dim = pattern.dims.rbegin(); dim != pattern.dims.rend(); ++dim) {
    Steps steps{static_cast<Word>(dim->stride), 0};
    if (dim->is_live()) {
      steps = append_live_table(program, *dim->table->live);
    } else if (dim->table) {
      steps = append_table(program, *dim->table);
      origin += dim->table->hull.low;
    }
    for (const Word word : {static_cast<Word>(dim->extent), steps.stride, steps.at}) program[next++] = word;
  }
  return at;
}

}  // namespace

Program compile(const layout::Sequence& sequence) {
  const auto parts = sequence.parts();
  Program program;
  program.reserve(256);
  program.push_back(parts.size());
  for (const auto& part : parts) program.push_back(part.position);
  program.push_back(sequence.bytes());
  std::size_t next = program.size();
  program.resize(next + kernel::words_per_part * parts.size());
  for (const auto& part : parts) {
    const bool contiguous = part.pattern == layout::Sequence::Part::contiguous;
    Word origin = part.origin;
    const Word pattern_at = contiguous ? 0 : append_pattern(program, sequence.pattern(part), origin);
    program[next++] = origin;
    program[next++] = pattern_at;
  }
  return program;
}

}  // namespace peerlane::copier
