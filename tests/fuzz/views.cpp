// A view and a chain of steps on it. The first byte tells how the rest is read: as a peer encodes them, which
// reaches every number, or a byte for each number, which makes long chains that fit likely.

#include "fuzz/view_checks.hpp"
#include "unit/sample_messages.hpp"

namespace peerlane::fuzz {
namespace {

constexpr char as_encoded = 0;
constexpr char as_bytes = 1;

struct Encoded {
  layout::Segments segments;
  wire::FlatSelection selection;
  std::vector<layout::Step> steps;
  auto fields() { return std::tie(segments, selection, steps); }
};

void try_encoded(std::string_view input) {
  Encoded given;
  if (!accepts<Error>([&] { given = wire::decode<Encoded>(input); })) return;
  if (const auto view = open_view(given.selection, given.segments))
    serve_view({given.segments, *view}, {.steps = given.steps});
}

/// Zeros follow the last.
class Numbers {
 public:
  explicit Numbers(std::string_view bytes) : rest_(bytes) {}

  bool are_left() const { return !rest_.empty(); }
  std::uint8_t below(int bound) { return byte() % bound; }

  /// A few stand for the ends of the range.
  std::vector<std::int64_t> list(std::size_t length) {
    using Range = std::numeric_limits<std::int64_t>;
    constexpr std::array<std::int64_t, 6> large{Range::min(), Range::max(), 1L << 56,
                                                1L << 41,     1L << 32,     1L << 16};
    std::vector<std::int64_t> numbers(length);
    for (std::int64_t& number : numbers) {
      const std::uint8_t next = byte();
      number =
          next >= 0x80 && next - 0x80U < large.size() ? large[next - 0x80] : static_cast<std::int8_t>(next);
    }
    return numbers;
  }

 private:
  std::uint8_t byte() {
    if (rest_.empty()) return 0;
    return std::exchange(rest_, rest_.substr(1)).front();
  }

  std::string_view rest_;
};

void try_bytes(Numbers numbers) {
  const auto dtype = static_cast<DType>(numbers.below(5));
  const Shape shape = numbers.list(numbers.below(5));
  std::vector<Tensor> tensors(1 + numbers.below(4));
  for (Tensor& tensor : tensors) {
    const layout::Address address = (layout::Address{1} << 50) + numbers.below(256) * 64;
    tensor = {reinterpret_cast<void*>(address), shape, dtype, numbers.list(numbers.below(2) * shape.size())};
  }
  wire::Target target;
  while (numbers.are_left()) {
    const auto kind = static_cast<layout::Step::Kind>(
        numbers.below(static_cast<int>(wire::last_of(layout::Step::Kind())) + 1));
    target.steps.push_back({kind, numbers.list(numbers.below(16))});
  }
  // Tensors whose strides differ are tabulated, at their owner's own wish.
  constexpr std::int64_t most_tabulated = 1 << 8;
  const auto is_unlike = [&](const Tensor& tensor) { return tensor.strides != tensors[0].strides; };
  layout::Described shared;
  const bool is_described = accepts_view([&] {
    if (layout::checked_nbytes(shape, dtype) > most_tabulated && std::ranges::any_of(tensors, is_unlike))
      tensors.resize(1);
    shared = layout::describe(tensors, tensors.size() > 1);
  });
  if (is_described) serve_view(shared, target);
}

std::string in_bytes(std::string tensors, const std::vector<layout::Step>& steps) {
  for (const layout::Step& step : steps) {
    tensors += {static_cast<char>(step.kind), static_cast<char>(step.arguments.size())};
    for (const std::int64_t argument : step.arguments) tensors += static_cast<char>(argument);
  }
  return as_bytes + tensors;
}

}  // namespace

void try_input(std::string_view input) {
  if (input.empty()) return;
  input.front() == as_encoded ? try_encoded(input.substr(1)) : try_bytes(Numbers(input.substr(1)));
}

std::vector<std::string> seeds() {
  using enum layout::Step::Kind;
  const layout::Segments segments = test::sample_region().segments;
  const std::vector<layout::Step> across{
      {reshape, {4, -1}}, {permute, {1, 0}}, {take, {0, 5, 1, 2}}, {slice, {1, 0, 4, 3}}};
  const wire::FlatSelection in_pieces{.shape = {96}, .pieces = {{100, 90}, {0, 6}}};
  const wire::FlatSelection vast{.shape = {1L << 30, 96}, .dims = {{1L << 30, 0, {}}, {96, 1, {}}}};
  return {as_encoded + wire::encode(Encoded{segments, test::sample_selection(), across}),
          as_encoded + wire::encode(Encoded{segments, in_pieces, across}),
          as_encoded + wire::encode(Encoded{segments, vast, {{slice, {0, 1, 9, 2}}}}),
          in_bytes({1, 1, 100, 0, 0, 0}, test::sample_steps()),
          in_bytes({2, 3, 2, 6, 4, 1, 0, 0, 9, 0}, across),
          in_bytes({1, 2, 6, 8, 1, 0, 1, 1, 6, 4, 1, -8, 1}, across)};
}

}  // namespace peerlane::fuzz
