#include <fmt/core.h>

#include "api/blocking.hpp"
#include "api/index_lists.hpp"
#include "api/ordering.hpp"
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

View View::take(int axis, const View& indices) const {
  const auto& [core, view] = Access::of(*this);
  const shares::View& list = Access::of(indices).view;
  const layout::Selection& entries = list.selection();
  if (list.is_far()) throw std::invalid_argument("an index list must be near memory");
  if (entries.shape.size() != 1 || (entries.dtype != DType::int32 && entries.dtype != DType::int64)) {
    throw std::invalid_argument(
        fmt::format("an index list must have one axis of int32 or int64, not shape {} of {}",
                    layout::to_string(entries.shape), to_string(entries.dtype)));
  }
  if (entries.nbytes() == 0) return take(axis, std::span<const std::int64_t>());
  if (list.is_live() ||
      (list.device().is_cuda() && (entries.layout.pieces || !entries.layout.outer_dims().empty())))
    throw std::invalid_argument("an index list on a GPU must be contiguous");
  core->check_open();
  if (!list.device().is_cuda()) return take(axis, detail::read_list(*core, list, After(), {}));
  return Access::make<View>(detail::ViewHandle{core, view.taking(axis, list)});
}

View View::take(int axis, const Tensor& indices) const {
  return take(axis,
              Access::make<View>(detail::ViewHandle{Access::of(*this).core, shares::View::of(indices)}));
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
  const shares::View dst = shares::View::of(buffer);
  const transfer::Pair pair{&dst, &view};
  detail::complete(core->engine, *Access::of(detail::copy(core, {&pair, 1}, {})).status());
}

Tensor Region::tensor() const { return Access::of<View>(*this).view.region()->tensor(); }

void Region::close(TimeLimit timeout) const {
  const auto& [core, view] = Access::of<View>(*this);
  const os::Deadline deadline = core->patient_deadline(timeout);
  if (core->is_inherited()) return;
  shares::Region& region = *view.region();
  region.shut();
  core->shelf.revoke_all_of(region, deadline);
  if (!os::poll_until(deadline, [&] { return region.is_unused(); })) {
    throw StillInUse("a transfer or a CUDA graph still uses the region; end that, and repeat this call");
  }
  region.release();
}

}  // namespace peerlane
