// The mappings that outlive a one-shot region. No public call shows a mapping, so these tests look inside.

#include "api/handles.hpp"
#include "support/chunked_range.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

using Mapped = std::weak_ptr<memory::Block>;

/// In the first slab, and in gpu_chunks memory across two chunks.
const Selection lent = tensor_at(0, {64 * kib});

std::string share_once(Site& site, const Tensor& tensor) {
  const Region region = site.context.register_memory(tensor);
  detail::Access::of<View>(region).view.region()->keep_mappings();
  return region.share();
}

/// Sooner than the cache would let it go anyway.
bool ends_promptly(const Mapped& mapped) {
  return os::poll_until(os::Clock::now() + 500ms, [&] { return mapped.expired(); });
}

/// This process maps, and the far one owns.
class Borrower {
 public:
  explicit Borrower(Wiring wiring)
      : link(wiring),
        any_token_(
            link.far.call([](Site& site) { return site.context.allocate({1}, DType::uint8).share(); })) {}

  /// Reads a one-shot share and ends it, as receiving a message does.
  Mapped borrow(const std::string& token, const Bytes& expected) {
    const View far = link.near.context.open(token, patience);
    const auto attempt = detail::Access::of(far).view.far_region().map();
    const auto& mapping = attempt.mapping;
    if (!mapping) throw std::runtime_error("it was not mapped: " + attempt.obstacle.cause);
    EXPECT_TRUE(same_bytes(contents(far), expected));
    link.far.revoke(token);
    hear_all();
    return mapping->blocks.front();
  }

  Mapped borrow_arena() {
    link.fill(++seed_);
    return borrow(
        link.far.call([](Site& site) { return share_once(site, site.arena.tensors(lent).front()); }),
        reference_of(lent).gather(link.far_model));
  }

  /// Returns once all that the owner has sent so far has been handled.
  void hear_all() { link.near.context.open(any_token_, patience); }

  Link link;

 private:
  std::string any_token_;
  std::uint64_t seed_ = 0;
};

bool is_same(const Mapped& one, const Mapped& other) { return !one.expired() && one.lock() == other.lock(); }

using MappingCache = WiredTest;

// Repeated, since a stalled test may outlast an entry.
TEST_P(MappingCache, TheSameTensorIsMappedOnce) {
  Borrower borrower(GetParam());
  EXPECT_TRUE(eventually([&] {
    const Mapped first = borrower.borrow_arena();
    return is_same(first, borrower.borrow_arena());
  }));
}

TEST_P(MappingCache, AnOrdinaryRegionLeavesNothing) {
  Borrower borrower(GetParam());
  borrower.link.fill(1);
  EXPECT_TRUE(ends_promptly(
      borrower.borrow(borrower.link.far.share(lent), reference_of(lent).gather(borrower.link.far_model))));
}

TEST_P(MappingCache, ClosingARegionOfTheAllocationEndsItsMapping) {
  Borrower borrower(GetParam());
  Mapped mapped;
  ASSERT_TRUE(eventually([&] {
    mapped = borrower.borrow_arena();
    borrower.link.far.call([](Site& site) { site.region(tensor_at(ArenaSize().slab(1), {10})).close(); });
    borrower.hear_all();
    return !mapped.expired();
  })) << "a region of another allocation ends it";
  // This process has never heard of that region.
  borrower.link.far.call([](Site& site) { site.region(tensor_at(80 * kib, {10})).close(); });
  borrower.hear_all();
  EXPECT_TRUE(ends_promptly(mapped));
}

TEST_P(MappingCache, ALostOwnersMappingsEnd) {
  Borrower borrower(GetParam());
  const Mapped mapped = borrower.borrow_arena();
  borrower.link.far.process().kill();
  ASSERT_TRUE(borrower.link.near.context.next_event(patience));
  EXPECT_TRUE(ends_promptly(mapped));
}

INSTANTIATE_WIRED(Host, MappingCache, std::vector<Wiring>{{Path::shm, Memory::pageable, Memory::allocated}});
INSTANTIATE_WIRED(Gpu, MappingCache,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu_chunks}});

TEST(IdleMappings, EndWithoutTheOwnersHelp) {
  Borrower borrower({Path::shm, Memory::pageable, Memory::allocated});
  const Mapped mapped = borrower.borrow_arena();
  borrower.link.far.process().freeze();
  EXPECT_TRUE(eventually([&] { return mapped.expired(); }));
  EXPECT_FALSE(borrower.link.near.context.next_event(0s)) << "it lasted until the peer was lost";
}

using GpuMappingCache = GpuTest;
using gpu::ChunkedRange;
using SharedRange = std::shared_ptr<ChunkedRange>;

constexpr Wiring on_gpu{Path::cuda_ipc, Memory::gpu, Memory::gpu};
constexpr std::int64_t seam_bytes = 1000;

/// Borrows the bytes around the start of a chunk, once they have been set to `value`.
Mapped borrow_seam(Borrower& borrower, std::int64_t chunk, std::uint8_t value) {
  const std::string token = borrower.link.far.call(
      [](Site& site, std::int64_t number, std::uint8_t byte) {
        if (!site.kept.has_value())
          site.kept = std::make_shared<ChunkedRange>(3, ChunkedRange::Sharing::descriptor);
        std::uint8_t* seam = std::any_cast<SharedRange>(site.kept)->data() +
                             number * ChunkedRange::chunk_bytes - seam_bytes / 2;
        gpu::set(seam, byte, seam_bytes);
        return share_once(site, {.data = seam, .shape = {seam_bytes}});
      },
      chunk, value);
  return borrower.borrow(token, Bytes(seam_bytes, value));
}

TEST_F(GpuMappingCache, TensorsThatShareAChunkAreBothKept) {
  Borrower borrower(on_gpu);
  EXPECT_TRUE(eventually([&] {
    const Mapped left = borrow_seam(borrower, 1, 1);
    const Mapped right = borrow_seam(borrower, 2, 2);
    return !left.expired() && !right.expired();
  }));
}

TEST_F(GpuMappingCache, ANewChunkAtAnOldAddressEndsTheOldMapping) {
  Borrower borrower(on_gpu);
  const Mapped old = borrow_seam(borrower, 1, 1);
  borrower.link.far.call([](Site& site) { std::any_cast<SharedRange>(site.kept)->replace(1); });
  borrow_seam(borrower, 1, 2);
  EXPECT_TRUE(ends_promptly(old));
}

TEST_F(GpuMappingCache, ANewAllocationAtAnOldAddressEndsTheOldMapping) {
  Borrower borrower(on_gpu);
  Mapped old;
  std::uintptr_t old_address = 0;
  int reuses = 0;
  for (std::uint8_t value = 1; value <= 4; ++value) {
    const std::uintptr_t address = borrower.link.far.call([](Site& site) {
      site.kept.reset();
      return reinterpret_cast<std::uintptr_t>(
          site.kept.emplace<std::shared_ptr<void>>(gpu::allocate(4 * mib)).get());
    });
    const std::string token = borrower.link.far.call(
        [](Site& site, std::uint8_t byte) {
          void* data = std::any_cast<std::shared_ptr<void>>(site.kept).get();
          gpu::set(data, byte, 1000);
          return share_once(site, {.data = data, .shape = {1000}});
        },
        value);
    const Mapped previous = std::exchange(old, borrower.borrow(token, Bytes(1000, value)));
    if (std::exchange(old_address, address) != address) continue;
    ++reuses;
    EXPECT_TRUE(ends_promptly(previous));
  }
  if (reuses == 0) GTEST_SKIP() << "the driver never gave the same address again";
}

}  // namespace
}  // namespace peerlane::test
