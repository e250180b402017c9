// Every lane, between every two kinds of memory, in both directions, against the reference.
// While a transfer runs, the far application sits in `read` and makes no call.

#include "conformance/shapes.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

/// The views of a `CopyShape`, with the far ones opened.
class Operands {
 public:
  Operands(Link& link, const CopyShape& shape, Direction direction) : form_(shape.form) {
    const bool is_put = direction == Direction::put;
    std::vector<View>& near = is_put ? src_ : dst_;
    std::vector<View>& far = is_put ? dst_ : src_;
    for (const Selection& selection : is_put ? shape.src : shape.dst)
      near.push_back(link.near.view(selection));

    const std::vector<Selection>& far_selections = is_put ? shape.dst : shape.src;
    if (form_ == CopyShape::Form::bundle) {
      far = link.open_bundle(far_selections, is_put);
    } else {
      for (const Selection& selection : far_selections) far.push_back(link.open(selection, is_put));
    }
  }

  /// Calls `use(dst, src)` with two views, two lists or two bundles.
  auto pass_to(const auto& use) const {
    if (form_ == CopyShape::Form::view) return use(dst_.front(), src_.front());
    if (form_ == CopyShape::Form::list) return use(dst_, src_);
    return use(numbered(dst_), numbered(src_));
  }

 private:
  CopyShape::Form form_;
  std::vector<View> dst_;
  std::vector<View> src_;
};

class Conformance : public WiredTest {
 protected:
  void check_copy(Link& link, const CopyShape& shape, Direction direction) {
    link.fill(++seed_);
    const Transfer transfer = Operands(link, shape, direction).pass_to([&](const auto& dst, const auto& src) {
      return link.near.context.copy(dst, src);
    });
    ASSERT_TRUE(succeeds(transfer));
    shape.apply(link.destination_model(direction), link.source_model(direction));
    EXPECT_TRUE(link.matches_models()) << to_string(transfer.route());

    if (shape.name != "weights") {
      EXPECT_EQ(transfer.nbytes(), shape.nbytes);
    }
    if (shape.nbytes == 0) return;
    EXPECT_EQ(to_string(transfer.lane()), to_string(GetParam().lane())) << to_string(transfer.route());
    EXPECT_FALSE(transfer.route().fallback) << to_string(transfer.route());
  }

  void check_plan(Link& link, const CopyShape& shape, Direction direction) {
    const Plan plan = Operands(link, shape, direction).pass_to([&](const auto& dst, const auto& src) {
      return link.near.context.plan(dst, src);
    });
    EXPECT_EQ(to_string(plan.lane()), to_string(GetParam().lane()));
    for (int start = 0; start < 2; ++start) {
      link.fill(++seed_);
      shape.apply(link.destination_model(direction), link.source_model(direction));
      ASSERT_TRUE(succeeds(plan.start()));
      EXPECT_TRUE(link.matches_models()) << "start " << start << " of " << to_string(plan.route());
    }
  }

  /// The far side looks at its memory the moment that the notice comes, and then overwrites it.
  void check_notice(Link& link, const CopyShape& shape, Direction direction) {
    link.fill(++seed_);
    shape.apply(link.destination_model(direction), link.source_model(direction));
    const Transfer transfer = Operands(link, shape, direction).pass_to([&](const auto& dst, const auto& src) {
      return link.near.context.copy(dst, src, {.notice = shape.name});
    });
    const Bytes seen = link.far.call(
        [](Site& site, const std::string& expected) {
          const std::optional<Event> event = site.context.next_event(patience);
          if (!event || event->data != expected) throw std::runtime_error("the notice did not come");
          Bytes bytes = site.arena.read();
          site.arena.set(0);
          return bytes;
        },
        shape.name);
    EXPECT_TRUE(same_bytes(seen, link.far_model));
    ASSERT_TRUE(succeeds(transfer));
    EXPECT_TRUE(same_bytes(link.near.arena.read(), link.near_model));
    EXPECT_EQ(link.far.next_notice(0s), std::nullopt);
  }

 private:
  std::uint64_t seed_ = 0;
};

// One test for each wiring, because connecting and mapping cost more than all the copies.
TEST_P(Conformance, MatchesTheReference) {
  const CapturedLog log;
  Link link(GetParam());
  for (const Direction direction : directions) {
    SCOPED_TRACE(direction);
    for (const CopyShape& shape : copy_shapes()) {
      SCOPED_TRACE(shape.name);
      ASSERT_NO_FATAL_FAILURE(check_copy(link, shape, direction));
    }
    for (const char* name : {"paged head slice", "long index lists", "weights"}) {
      SCOPED_TRACE(std::string("plan of ") + name);
      ASSERT_NO_FATAL_FAILURE(check_plan(link, copy_shape(name), direction));
    }
    if (GetParam().path == Path::one_context) continue;
    for (const char* name : {"paged head slice", "list", "empty"}) {
      SCOPED_TRACE(std::string("notice of ") + name);
      ASSERT_NO_FATAL_FAILURE(check_notice(link, copy_shape(name), direction));
    }
  }
  // The weights tie a destination to two sources, which the first such copy of a process mentions.
  const std::string tied =
      "'0' and '6' are tied in the destination but not in the source, so only '6' is copied\n";
  EXPECT_TRUE(log.text().empty() || log.text() == tied) << log.text();
}

std::vector<Wiring> all_wirings(bool with_gpu) {
  using enum Memory;
  constexpr std::array memories{pageable, allocated, pinned, gpu, gpu_allocated, gpu_pool};
  std::vector<Wiring> wirings;
  for (const Path path : {Path::one_context, Path::two_contexts, Path::cuda_ipc, Path::shm, Path::tcp}) {
    for (const Memory near : memories) {
      for (const Memory far : memories) {
        const Wiring wiring{path, near, far};
        if (path == Path::cuda_ipc && !is_on_gpu(far)) continue;
        if (wiring.needs_gpu() == with_gpu) wirings.push_back(wiring);
      }
    }
  }
  return wirings;
}

/// These differ from other GPU memory only in how they are mapped, so they do not meet every other kind.
std::vector<Wiring> with_chunked_memory(std::vector<Wiring> wirings) {
  using enum Memory;
  for (const Path path : {Path::one_context, Path::two_contexts, Path::cuda_ipc, Path::shm, Path::tcp})
    wirings.push_back({path, gpu_chunks, gpu_chunks});
  for (const Memory near : {pageable, pinned, gpu}) wirings.push_back({Path::cuda_ipc, near, gpu_chunks});
  wirings.push_back({Path::cuda_ipc, gpu_chunks, gpu_pool});
  wirings.push_back({Path::cuda_ipc, gpu, gpu_fabric});
  return wirings;
}

INSTANTIATE_WIRED(Host, Conformance, all_wirings(false));
INSTANTIATE_WIRED(Gpu, Conformance, with_chunked_memory(all_wirings(true)));

}  // namespace
}  // namespace peerlane::test
