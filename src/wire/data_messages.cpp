#include "wire/data_messages.hpp"

namespace peerlane::wire {
namespace {

struct Counts {
  std::size_t steps = 0;
  std::size_t arguments = 0;
};

Counts count(std::span<const Target> targets) {
  Counts counts;
  for (const Target& target : targets) {
    counts.steps += target.steps.size();
    for (const layout::Step& step : target.steps) counts.arguments += step.arguments.size();
  }
  return counts;
}

}  // namespace

layout::Effort allowance_for(std::span<const Target> targets) {
  // A piece has two arguments, and takes three words in a sequence.
  return layout::Effort(max_served_effort + 2 * static_cast<std::int64_t>(count(targets).arguments));
}

void replay(const Target& target, layout::Selection shared, std::span<const layout::Address> segments,
            layout::Effort& effort, layout::Sequence& sequence) {
  for (const layout::Step& step : target.steps) shared = layout::apply(shared, step, effort);
  effort.spend(layout::Sequence::effort_for(shared, segments));
  sequence.append(shared, segments);
  if (sequence.bytes() >> 62 != 0) throw_malformed();
}

void check_servable(std::span<const Target> targets) {
  static const std::size_t request_bytes = encode(ChunkRequest()).size();
  static const std::size_t target_bytes = encode(Target()).size();
  static const std::size_t step_bytes = encode(layout::Step()).size();
  const Counts counts = count(targets);
  check_records(targets.size() + counts.steps);
  check_body_size(request_bytes + targets.size() * target_bytes + counts.steps * step_bytes +
                  counts.arguments * sizeof(std::int64_t));
  layout::Effort allowance = allowance_for(targets);
  for (const Target& target : targets) allowance.spend(target.effort);
}

}  // namespace peerlane::wire
