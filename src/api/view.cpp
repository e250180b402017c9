#include <fmt/core.h>

#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;
using Kind = layout::Step::Kind;

const layout::Selection& selection_of(const View& view) { return Access::of(view).view.selection(); }

View after(const View& from, Kind kind, std::vector<std::int64_t> arguments) {
  const auto& [core, view] = Access::of(from);
  return Access::make<View>(detail::ViewHandle{core, view.after({kind, std::move(arguments)})});
}

std::vector<std::int64_t> joined(std::span<const std::int64_t> first, std::span<const std::int64_t> second) {
  std::vector<std::int64_t> all(first.size() + second.size());
  std::ranges::copy(second, std::ranges::copy(first, all.begin()).out);
  return all;
}

}  // namespace

const Shape& View::shape() const { return selection_of(*this).shape; }
DType View::dtype() const { return selection_of(*this).dtype; }
std::uint64_t View::nbytes() const { return selection_of(*this).nbytes(); }
Device View::device() const { return Access::of(*this).view.device(); }
bool View::writable() const { return Access::of(*this).view.writable(); }

std::optional<Peer> View::peer() const {
  const auto& [core, view] = Access::of(*this);
  if (!view.is_far()) return std::nullopt;
  return Access::make<Peer>(detail::PeerHandle{core, view.share()->peer});
}

View View::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  return after(*this, Kind::slice, {axis, start, stop, step});
}

View View::select(int axis, std::int64_t index) const { return after(*this, Kind::select, {axis, index}); }

View View::take(int axis, std::span<const std::int64_t> indices) const {
  return after(*this, Kind::take, joined(std::array<std::int64_t, 1>{axis}, indices));
}

View View::permute(const std::vector<int>& axes) const {
  return after(*this, Kind::permute, {axes.begin(), axes.end()});
}

View View::reshape(const Shape& shape) const { return after(*this, Kind::reshape, shape); }

View View::view(DType dtype) const { return after(*this, Kind::retype, {static_cast<std::int64_t>(dtype)}); }

View View::pieces(std::span<const std::int64_t> offsets, std::span<const std::int64_t> lengths) const {
  if (offsets.size() != lengths.size()) {
    throw std::invalid_argument(
        fmt::format("pieces got {} offsets, but {} lengths", offsets.size(), lengths.size()));
  }
  return after(*this, Kind::pieces, joined(offsets, lengths));
}

void View::read(std::span<std::byte> into) const {
  const auto& [core, view] = Access::of(*this);
  core->check_open();
  if (into.size() != nbytes()) {
    throw std::invalid_argument(
        fmt::format("the view has {} bytes, but the buffer has {}", nbytes(), into.size()));
  }
  const Tensor buffer{.data = into.data(), .shape = shape(), .dtype = dtype(), .device = Device::cpu()};
  const shares::View dst(std::make_shared<shares::Region>(std::span(&buffer, 1), false));
  const transfer::Pair pair{&dst, &view};
  detail::start(core, core->engine.prepare({&pair, 1}), {}).wait();
}

Tensor Region::tensor() const { return Access::of<View>(*this).view.region()->tensor(); }

void Region::close(TimeLimit timeout) const {
  const auto& [core, view] = Access::of<View>(*this);
  const os::Deadline deadline = core->patient_deadline(timeout);
  if (core->fork_depth != os::fork_depth()) return;
  shares::Region& region = *view.region();
  region.shut();
  core->shelf.revoke_all_of(region, deadline);
  if (!os::poll_until(deadline, [&] { return region.is_unused(); })) {
    throw StillInUse("a transfer still uses the region; wait for it or cancel it, and repeat this call");
  }
  region.release();
}

}  // namespace peerlane
