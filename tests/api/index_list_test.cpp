// Index lists that are views: in GPU memory, they are read when the copy runs.

#include <cstring>
#include <limits>

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize small{4 * kib, 2};
constexpr std::int64_t blocks = 12;
constexpr std::int64_t taken = 5;
const Selection near_cache = list_at({{small.slab(0) + 16}, {small.slab(1)}}, {blocks, 3, 40});
const Selection far_cache = tensor_at(64, {2, blocks, 3, 40});

/// A list in GPU memory, which a stream fills.
class GpuList {
 public:
  GpuList(Context& context, DType dtype)
      : width_(dtype == DType::int32 ? 4 : 8),
        memory_(gpu::allocate(taken * width_)),
        supplied_(taken * width_),
        view_(context.register_memory(
            {.data = memory_.get(), .shape = {taken}, .dtype = dtype, .owner = memory_})) {
    gpu::set(memory_.get(), 0, taken * width_);
  }

  const View& view() const { return view_; }

  /// What `queue_update` writes when it next runs.
  void supply(const Indices& entries) const {
    for (std::int64_t i = 0; i < taken; ++i) std::memcpy(supplied_.data() + i * width_, &entries[i], width_);
  }
  void queue_update(const gpu::Stream& stream) const {
    stream.copy(memory_.get(), supplied_.data(), taken * width_);
  }

 private:
  std::int64_t width_;
  std::shared_ptr<void> memory_;
  gpu::Pinned supplied_;
  View view_;
};

/// A link with a list for each side.
struct ListedLink : StreamedLink {
  explicit ListedLink(Wiring wiring)
      : StreamedLink(wiring, small),
        near_list(near.context, DType::int32),
        far_list(near.context, DType::int64),
        near_view(near.view(near_cache).take(1, near_list.view())),
        far_view(open(far_cache).take(1, far_list.view())) {}

  Transfer queue_with_lists(const std::function<Transfer()>& start) {
    near_list.queue_update(stream);
    far_list.queue_update(stream);
    return queue_around(start);
  }

  /// Supplies new data and new lists, and does their copy on the models.
  void prepare(Direction direction, std::uint64_t seed) {
    refill(seed);
    const Indices near_entries = scattered(taken, blocks, 2 * seed);
    const Indices far_entries = scattered(taken, blocks, 2 * seed + 1);
    near_list.supply(near_entries);
    far_list.supply(far_entries);
    expect_copied(direction, near_cache.take(1, near_entries), far_cache.take(1, far_entries));
  }

  GpuList near_list;
  GpuList far_list;
  View near_view;
  View far_view;
};

using GpuListCopy = StreamedTest;

TEST_P(GpuListCopy, TakesWhatTheStreamsEarlierWorkListed) {
  ListedLink link(GetParam());
  for (const Direction direction : directions) {
    link.prepare(direction, direction == Direction::get ? 1 : 2);
    link.stream.dawdle();
    EXPECT_TRUE(succeeds(link.queue_with_lists(
        [&] { return link.copy(direction, link.near_view, link.far_view, link.on_stream()); })));
    EXPECT_TRUE(link.ends_as_modelled()) << direction;
  }
}

TEST_P(GpuListCopy, WithoutAStreamWaitsForTheDefaultOne) {
  Link link(GetParam(), small);
  link.fill(1);
  const std::shared_ptr<void> memory = gpu::allocate(sizeof(std::int32_t));
  gpu::set(memory.get(), 0xff, sizeof(std::int32_t));
  const View list = link.near.context.register_memory(
      {.data = memory.get(), .shape = {1}, .dtype = DType::int32, .owner = memory});
  const View near = link.near.view(near_cache.take(1, {3}));
  const View far = link.open(far_cache).take(1, list);
  gpu::Hold hold(nullptr);
  gpu::queue_set(nullptr, memory.get(), 0, sizeof(std::int32_t));
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(moment);
    hold.release();
  });
  EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far)));
  link.expect_copied(Direction::get, near_cache.take(1, {3}), far_cache.take(1, {0}));
  EXPECT_TRUE(link.matches_models());
}

INSTANTIATE_WIRED(Gpu, GpuListCopy,
                  direct_wirings() + staged_wirings() +
                      std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::pinned},
                                          {Path::one_context, Memory::gpu, Memory::pageable}});

using DirectListCopy = StreamedTest;

TEST_P(DirectListCopy, OnePlanServesChangingListsWithoutWaitingForThem) {
  ListedLink link(GetParam());
  const Plan plan = link.near.context.plan(link.far_view, link.near_view);
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    link.prepare(Direction::put, seed);
    gpu::Stall stall(link.stream);
    const Transfer put = link.queue_with_lists([&] { return plan.start(link.on_stream()); });
    stall.release();
    EXPECT_TRUE(succeeds(put));
    EXPECT_TRUE(link.ends_as_modelled());
  }
}

TEST_P(DirectListCopy, OneGraphServesChangingLists) {
  ListedLink link(GetParam());
  std::optional<Transfer> get;
  const gpu::Graph graph(link.stream, [&] {
    get = link.queue_with_lists(
        [&] { return link.copy(Direction::get, link.near_view, link.far_view, link.on_stream()); });
  });
  for (std::uint64_t replay = 1; replay <= 100; ++replay) {
    link.prepare(Direction::get, replay);
    graph.launch(link.stream);
    ASSERT_TRUE(link.ends_as_modelled()) << "replay " << replay;
  }
  EXPECT_FALSE(get->error());

  link.far_list.supply({0, 1, blocks, 3, 4});
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_TRUE(eventually([&] { return get->error() != nullptr; }));
  EXPECT_TRUE(throws<Error>([&] { get->wait(patience); }, {"index"}));
}

TEST_P(DirectListCopy, EntriesOutOfRangeAreSkippedAndFailTheTransfer) {
  ListedLink link(GetParam());
  const Signal landed = link.near.context.signal();
  const auto expect_second_skipped = [&](Direction direction, std::int64_t near_entry,
                                         std::int64_t far_entry) {
    SCOPED_TRACE(testing::Message() << direction << " " << near_entry << " " << far_entry);
    link.refill(1);
    link.near_list.supply({4, near_entry, 0, 11, 2});
    link.far_list.supply({11, far_entry, 3, 0, 7});
    const Transfer transfer = link.queue_with_lists([&] {
      return link.copy(direction, link.near_view, link.far_view,
                       {.stream = link.stream.cuda(), .signal = landed});
    });
    EXPECT_TRUE(throws<Error>([&] { transfer.wait(patience); }, {"index"}));
    link.expect_copied(direction, near_cache.take(1, {4, 0, 11, 2}), far_cache.take(1, {11, 3, 0, 7}));
    EXPECT_TRUE(link.ends_as_modelled());
  };
  for (const Direction direction : directions) {
    for (const std::int64_t entry : Indices{blocks, -1, std::numeric_limits<std::int32_t>::min()}) {
      expect_second_skipped(direction, entry, 5);
      expect_second_skipped(direction, 5, entry);
    }
    expect_second_skipped(direction, 5, (std::int64_t{1} << 32) + 5);
  }
  EXPECT_EQ(landed.value(), 0U);

  link.prepare(Direction::get, 2);
  EXPECT_TRUE(succeeds(link.queue_with_lists(
      [&] { return link.copy(Direction::get, link.near_view, link.far_view, link.on_stream()); })));
  EXPECT_TRUE(link.ends_as_modelled());
}

TEST_P(DirectListCopy, OtherAxesCanBeSubscriptedBeforeAndAfter) {
  ListedLink link(GetParam());
  const Indices entries{5, 0, 3, 1, 4};
  link.near_list.supply(entries);
  link.far_list.supply(entries);
  const Selection odd_blocks = far_cache.slice(1, 1, blocks, 2).take(2, {2, 0});
  const View near = link.near_view.slice(2, 0, 2).select(0, 1).permute({1, 0, 2}).slice(2, 3, 20);
  const View far =
      link.open(odd_blocks).take(1, link.far_list.view()).permute({0, 2, 1, 3}).select(0, 0).slice(2, 0, 17);
  EXPECT_TRUE(succeeds(
      link.queue_with_lists([&] { return link.copy(Direction::get, near, far, link.on_stream()); })));
  link.expect_copied(
      Direction::get,
      near_cache.take(1, entries).slice(2, 0, 2).select(0, 1).permute({1, 0, 2}).slice(2, 3, 20),
      odd_blocks.take(1, entries).permute({0, 2, 1, 3}).select(0, 0).slice(2, 0, 17));
  EXPECT_TRUE(link.ends_as_modelled());
}

INSTANTIATE_WIRED(Gpu, DirectListCopy, direct_wirings());

using StagedListCopy = StreamedTest;

TEST_P(StagedListCopy, CannotBePlannedOrCaptured) {
  ListedLink link(GetParam());
  EXPECT_TRUE(throws<Unsupported>([&] { link.near.context.plan(link.near_view, link.far_view); }, {"index"}));
  const gpu::Graph intact(link.stream, [&] {
    link.near_list.queue_update(link.stream);
    EXPECT_TRUE(throws<Unsupported>(
        [&] { link.copy(Direction::get, link.near_view, link.far_view, link.on_stream()); }, {"index"}));
  });
}

TEST_P(StagedListCopy, AnEntryOutOfRangeIsRefusedAtTheCall) {
  ListedLink link(GetParam());
  link.near_list.supply({0, 1, 2, 3, 4});
  link.near_list.queue_update(link.stream);
  for (const std::int64_t entry : Indices{blocks, -1}) {
    link.far_list.supply({0, 1, entry, 3, 4});
    link.far_list.queue_update(link.stream);
    EXPECT_TRUE(throws<std::out_of_range>(
        [&] { link.copy(Direction::put, link.near_view, link.far_view, link.on_stream()); }));
  }
  EXPECT_TRUE(link.matches_models());
}

INSTANTIATE_WIRED(Gpu, StagedListCopy, staged_wirings());

using GpuListArguments = GpuTest;

TEST_F(GpuListArguments, AreChecked) {
  ListedLink link({Path::cuda_ipc, Memory::gpu, Memory::gpu});
  const View cache = link.near.view(near_cache);
  const View& list = link.near_list.view();
  EXPECT_EQ(link.near_view.shape(), (Shape{2, taken, 3, 40}));
  const View far_list = link.open(tensor_at(0, {taken}, DType::int32));
  for (const View& bad : {list.view(DType::float32), list.reshape({1, taken}), far_list}) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { cache.take(1, bad); }));
  }
  EXPECT_TRUE(throws<Unsupported>([&] { cache.take(1, {7, 0, 3}).take(1, list); }, {"index list"}));
  EXPECT_TRUE(throws<Unsupported>([&] { link.near_view.slice(1, 0, 2); }, {"list on a GPU"}));
  EXPECT_TRUE(throws<Unsupported>([&] { link.near_view.select(1, 0); }, {"list on a GPU"}));
  EXPECT_TRUE(throws<Unsupported>([&] { link.near_view.take(1, list); }, {"list on a GPU"}));
}

TEST(HostList, IsReadAtOnce) {
  Site site(Memory::pageable, {}, small);
  const Bytes model = site.arena.fill(1);
  std::array<std::int32_t, 3> entries{7, 0, 3};
  const View list =
      site.context.register_memory({.data = entries.data(), .shape = {3}, .dtype = DType::int32});
  const View cache = site.view(far_cache);
  const View picked = cache.take(1, list);
  entries[1] = blocks;
  EXPECT_TRUE(same_bytes(contents(picked), reference_of(far_cache.take(1, {7, 0, 3})).gather(model)));
  EXPECT_TRUE(throws<std::out_of_range>([&] { cache.take(1, list); }));
}

}  // namespace
}  // namespace peerlane::test
