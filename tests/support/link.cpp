#include "support/link.hpp"

#include <cstdlib>

#include "support/chunked_range.hpp"

namespace peerlane::test {

std::ostream& operator<<(std::ostream& out, Direction direction) {
  return out << (direction == Direction::get ? "get" : "put");
}

Lane network_lane() {
  const char* name = std::getenv("PEERLANE_TEST_LANE");
  return name != nullptr ? parse_lane(name) : Lane::tcp;
}

Lane Wiring::lane() const {
  if (place() == Place::this_process) return Lane::local;
  if (path == Path::network) return network_lane();
  // What cannot be mapped is relayed on the GPU, unless it is bound for the host anyway.
  return path == Path::shm || (far == Memory::gpu_pool && !is_on_gpu(near)) ? Lane::shm : Lane::cuda_ipc;
}

Options Wiring::narrow(Options options) const {
  if (path == Path::shm || path == Path::network) options.lanes = {{lane()}};
  return options;
}

std::ostream& operator<<(std::ostream& out, const Wiring& wiring) {
  const std::array<std::string_view, 5> paths{"one_context", "two_contexts", "cuda_ipc", "shm",
                                              to_string(network_lane())};
  return out << paths.at(static_cast<std::size_t>(wiring.path)) << "_" << to_string(wiring.near) << "_with_"
             << to_string(wiring.far);
}

Link::Link(Wiring wiring, ArenaSize size, const Options& options)
    : wiring(wiring),
      far(wiring.place(), wiring.far, wiring.narrow(options), size.on_gpu(wiring.far_gpu)),
      near(wiring.near, wiring.narrow(options), size.on_gpu(wiring.near_gpu)) {}

View Link::open(const Selection& selection, bool writable) {
  if (wiring.path == Path::one_context) {
    return apply_steps<View>(far.site().arena.register_with(near.context, selection), selection.steps);
  }
  return apply_steps<View>(near.context.open(far.share(selection, writable), patience),
                           selection.after_sharing());
}

std::vector<View> Link::open_bundle(const std::vector<Selection>& selections, bool writable) {
  std::vector<View> views;
  if (wiring.path == Path::one_context) {
    for (const Selection& selection : selections) views.push_back(open(selection));
    return views;
  }
  const Bundle bundle = near.context.open(far.share_bundle(selections, writable), patience);
  for (const Selection& selection : selections) {
    views.push_back(apply_steps(bundle[std::to_string(views.size())], selection.after_sharing()));
  }
  return views;
}

Transfer Link::copy(Direction direction, const View& near_view, const View& far_view,
                    const CopyOptions& options) {
  return direction == Direction::get ? near.context.copy(near_view, far_view, options)
                                     : near.context.copy(far_view, near_view, options);
}

void Link::fill(std::uint64_t seed) {
  near_model = near.arena.fill(2 * seed);
  far.fill(2 * seed + 1);
  far_model = random_bytes(near.arena.size(), 2 * seed + 1);
}

void Link::expect_copied(Direction direction, const Selection& near_selection,
                         const Selection& far_selection) {
  const bool is_get = direction == Direction::get;
  const Bytes values = reference_of(is_get ? far_selection : near_selection).gather(source_model(direction));
  reference_of(is_get ? near_selection : far_selection).scatter(values, destination_model(direction));
}

testing::AssertionResult Link::matches_models() {
  if (auto same = same_bytes(near.arena.read(), near_model); !same) return same << ", in near memory";
  return same_bytes(far.read(), far_model) << ", in far memory";
}

void WiredTest::SetUp() {
  if (GetParam().needs_gpu()) REQUIRE_GPU();
  if (GetParam().near != Memory::gpu_fabric && GetParam().far != Memory::gpu_fabric) return;
  if (const auto reason = gpu::fabric_missing()) GTEST_SKIP() << *reason;
}

void LinkedTest::SetUp() {
  WiredTest::SetUp();
  if (IsSkipped() || HasFailure()) return;
  link_ = std::make_unique<Link>(GetParam());
  link_->fill(1);
}

std::vector<Wiring> host_wirings() {
  using enum Memory;
  return {{Path::two_contexts, pageable, pageable},
          {Path::shm, pageable, allocated},
          {Path::shm, pageable, pageable},
          {Path::network, pageable, pageable}};
}

std::vector<Wiring> gpu_wirings() {
  return {{Path::two_contexts, Memory::gpu, Memory::gpu},
          {Path::cuda_ipc, Memory::gpu, Memory::gpu},
          {Path::cuda_ipc, Memory::gpu, Memory::gpu_allocated},
          {Path::cuda_ipc, Memory::gpu, Memory::gpu_pool},
          {Path::shm, Memory::gpu, Memory::gpu},
          {Path::network, Memory::gpu, Memory::gpu}};
}

std::vector<Wiring> between_processes(std::vector<Wiring> wirings) {
  std::erase_if(wirings, [](const Wiring& wiring) { return wiring.place() == Place::this_process; });
  return wirings;
}

}  // namespace peerlane::test
