// Copies that take many chunks, threads and sockets. Their reference works row by row.

#include <unistd.h>

#include <cstring>
#include <numeric>

#include "conformance/checks.hpp"
#include "sim/hooks.hpp"

namespace peerlane::test {
namespace {

using LargeCopy = WiredTest;

TEST_P(LargeCopy, MatchesTheReference) {
  Link link(GetParam(), {20 * mib, 1}, {.threads = 3});
  link.fill(1);
  Checks check(link, GetParam().lane());
  check.rows(19 * mib + 5, 1);
  check.rows(130 * kib + 3, 5);
  check.rows(32 * kib, 0);
  check.rows(496, 16);
}

INSTANTIATE_WIRED(Host, LargeCopy, host_wirings());
INSTANTIATE_WIRED(Gpu, LargeCopy,
                  std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::gpu},
                                      {Path::one_context, Memory::gpu, Memory::pinned},
                                      {Path::one_context, Memory::gpu, Memory::pageable},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_allocated},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_chunks},
                                      {Path::cuda_ipc, Memory::gpu_pool, Memory::gpu_pool},
                                      {Path::cuda_ipc, Memory::pageable, Memory::gpu},
                                      {Path::shm, Memory::gpu, Memory::allocated},
                                      {Path::shm, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using OneSocketLargeCopy = WiredTest;

TEST_P(OneSocketLargeCopy, CarriesMoreThan32MiB) {
  Link link(GetParam(), {42 * mib, 1}, {.threads = 1});
  link.fill(2);
  Checks(link, GetParam().lane()).rows(4 * kib, 0);
}

INSTANTIATE_WIRED(Host, OneSocketLargeCopy, std::vector<Wiring>{{Path::shm}, {Path::network}});
INSTANTIATE_WIRED(Gpu, OneSocketLargeCopy, std::vector<Wiring>{{Path::network, Memory::gpu, Memory::gpu}});

/// Rows of a length that does not divide 2^32, alike but for their numbers.
namespace huge {

constexpr std::int64_t row_bytes = mib + 16;
constexpr std::int64_t rows = 4100;
constexpr std::uint8_t guard = 0xee;
/// A guard row follows.
constexpr ArenaSize size{(rows + 1) * row_bytes, 1};

void write_rows(Site& site) {
  Bytes row = random_bytes(row_bytes, 3);
  for (std::int64_t number = 0; number < rows; ++number) {
    std::memcpy(row.data(), &number, sizeof number);
    site.arena.write(number * row_bytes, row);
  }
}

/// The first row that does not hold the source row that `order` names, or -1.
std::int64_t first_wrong_row(Site& site, const Indices& order) {
  Bytes expected = random_bytes(row_bytes, 3);
  Bytes actual(row_bytes);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::memcpy(expected.data(), &order[row], sizeof order[row]);
    site.arena.read(row * row_bytes, actual);
    if (actual != expected) return row;
  }
  site.arena.read(rows * row_bytes, actual);
  return actual == Bytes(row_bytes, guard) ? -1 : rows;
}

}  // namespace huge

class Huge : public WiredTest {
 protected:
  void SetUp() override {
    WiredTest::SetUp();
    if (GetParam().needs_gpu() && sim::present()) GTEST_SKIP() << "too large for the simulated driver";
    if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 3 * huge::size.bytes()) {
      GTEST_SKIP() << "needs a machine with 12 GiB of memory";
    }
  }
};

TEST_P(Huge, MovesMoreThan4GiB) {
  Link link(GetParam(), huge::size);
  const Selection all = tensor_at(0, {huge::rows, huge::row_bytes});
  const View near = link.near.view(all);
  const View far = link.open(all);
  link.far.call([](Site& site) { huge::write_rows(site); });

  link.near.arena.set(huge::guard);
  const Transfer get = link.near.context.copy(near, far);
  get.wait();
  EXPECT_GT(get.nbytes(), std::uint64_t{1} << 32);
  EXPECT_EQ(get.lane(), GetParam().lane());
  Indices order(huge::rows);
  std::iota(order.begin(), order.end(), 0);
  ASSERT_EQ(huge::first_wrong_row(link.near, order), -1) << "after one contiguous get";

  link.far.call([](Site& site) { site.arena.set(huge::guard); });
  order = scattered(huge::rows, huge::rows, 4);
  link.near.context.copy(far, near.take(0, order)).wait();
  EXPECT_EQ(
      link.far.call([](Site& site, const Indices& from) { return huge::first_wrong_row(site, from); }, order),
      -1)
      << "after a put of shuffled rows";
}

INSTANTIATE_WIRED(Host, Huge,
                  std::vector<Wiring>{{Path::shm, Memory::allocated, Memory::pageable}, {Path::network}});
INSTANTIATE_WIRED(Gpu, Huge,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_chunks},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_pool}});

}  // namespace
}  // namespace peerlane::test
