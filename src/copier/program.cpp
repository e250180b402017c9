#include "copier/program.hpp"

#include "copier/kernel_body.hpp"

namespace peerlane::copier {
namespace {

static_assert(kernel::segment_shift == layout::segment_shift);

template <class Words>
kernel::Word append(Program& program, const Words& words) {
  const kernel::Word at = program.size();
  program.insert(program.end(), words.begin(), words.end());
  return words.empty() ? 0 : at;
}

kernel::Word append_pattern(Program& program, const layout::Sequence::Pattern& pattern) {
  const std::size_t at = program.size();
  program.resize(at + kernel::words_per_pattern + kernel::words_per_dim * pattern.dims.size());
  const kernel::Word segments_at = append(program, pattern.segments);
  std::size_t next = at;
  for (const kernel::Word word : {pattern.run_bytes, segments_at, pattern.dims.size()})
    program[next++] = word;
  for (auto dim = pattern.dims.rbegin(); dim != pattern.dims.rend(); ++dim) {
    const kernel::Word table_at = dim->table ? append(program, dim->table->offsets) : 0;
    program[next++] = dim->extent;
    program[next++] = dim->stride;
    program[next++] = table_at;
  }
  return at;
}

}  // namespace

Program compile(const layout::Sequence& sequence) {
  const auto parts = sequence.parts();
  Program program;
  program.reserve(128);
  program.push_back(parts.size());
  for (const auto& part : parts) program.push_back(part.position);
  program.push_back(sequence.bytes());
  std::size_t next = program.size();
  program.resize(next + kernel::words_per_part * parts.size());
  for (const auto& part : parts) {
    const bool contiguous = part.pattern == layout::Sequence::Part::contiguous;
    const kernel::Word pattern_at = contiguous ? 0 : append_pattern(program, sequence.pattern(part));
    program[next++] = part.origin;
    program[next++] = pattern_at;
  }
  return program;
}

}  // namespace peerlane::copier
