#include "guarded_owner.hpp"

#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "peerlane/log.hpp"

namespace peerlane::test {
namespace {

void fill(Context& context, const View& view, std::uint8_t value) {
  std::vector<std::uint8_t> bytes(view.nbytes(), value);
  context.copy(view, context.register_memory(bytes.data(), bytes.size())).wait();
}

bool holds_only(const View& view, std::uint8_t value) {
  return bytes_of(view) == std::vector(view.nbytes(), value);
}

}  // namespace

GuardedOwner::GuardedOwner(const Options& options, Device device)
    : context(options), region(filled(context, 4 * quarter, secret, device)) {
  fill(context, region.slice(0, quarter, 3 * quarter), readable);
}

testing::AssertionResult GuardedOwner::is_unharmed() const {
  const View quarters = region.reshape({4, quarter});
  for (const auto& [index, value] : {std::pair(0, secret), {2, readable}, {3, secret}}) {
    if (!holds_only(quarters.select(0, index), value))
      return testing::AssertionFailure() << "quarter " << index << " has changed";
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult GuardedOwner::serves(Context& honest) const {
  const Region near = filled(honest, quarter, 1, region.device());
  honest.copy(honest.open(writable_token), near).wait();
  honest.copy(near, honest.open(read_only_token)).wait();
  if (holds_only(writable, 1) && holds_only(near, readable)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "an honest peer's bytes are wrong";
}

Region filled(Context& context, std::int64_t bytes, std::uint8_t value, Device device) {
  Region region = context.allocate({bytes}, DType::uint8, device);
  fill(context, region, value);
  return region;
}

std::vector<std::uint8_t> bytes_of(const View& view) {
  std::vector<std::uint8_t> bytes(view.nbytes());
  view.read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

const shares::FarShare& share_of(const View& far) { return *detail::Access::of(far).view.share(); }

void Vandal::mutate(std::string& bytes) {
  constexpr std::array<std::uint64_t, 8> numbers{0,         1,         ~0UL,      1UL << 63,
                                                 ~0UL >> 1, 1UL << 44, 1UL << 32, GuardedOwner::quarter};
  if (bytes.empty()) bytes.resize(sizeof numbers[0]);
  const std::size_t at = below(bytes.size());
  switch (below(8)) {
    case 0:
      return bytes.resize(at);
    case 1:
    case 2:
      std::memcpy(&bytes[at], &numbers[below(numbers.size())],
                  std::min(sizeof numbers[0], bytes.size() - at));
      return;
    case 3:
    case 4:
      bytes[at] = static_cast<char>(random_());
      return;
    default:
      bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8));
  }
}

void Vandal::scribble(int memfd, std::size_t within) {
  std::string bytes(within, '\0');
  ASSERT_EQ(::pread(memfd, bytes.data(), within, 0), std::ssize(bytes));
  for (std::size_t i = 0; i < 1 + within / 32; ++i) {
    std::string damaged = bytes;
    mutate(damaged);
    damaged.copy(bytes.data(), within);
  }
  ASSERT_EQ(::pwrite(memfd, bytes.data(), within, 0), std::ssize(bytes));
}

std::vector<int> memfds_named(std::string_view name) {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    if (std::filesystem::read_symlink(entry, closed_meanwhile)
            .string()
            .starts_with(std::string("/memfd:").append(name)))
      found.push_back(std::stoi(entry.path().filename()));
  }
  return found;
}

QuietLog::QuietLog() {
  set_log_handler([](LogLevel, std::string_view) {});
}

QuietLog::~QuietLog() { set_log_handler({}); }

}  // namespace peerlane::test
