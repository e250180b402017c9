#include "api/ordering.hpp"

#include "peerlane/error.hpp"

namespace peerlane::detail {
namespace {

/// Nothing if they are on no GPU, or on several.
std::optional<int> only_gpu(std::span<const shares::SharedRegion> regions) {
  std::optional<int> gpu;
  for (const shares::SharedRegion& region : regions) {
    if (!region->device().is_cuda()) continue;
    if (gpu && gpu != region->device().index()) return std::nullopt;
    gpu = region->device().index();
  }
  return gpu;
}

void add(sync::Prerequisites& prerequisites, const After& after) {
  for (const auto& earlier : after) {
    if (const auto* transfer = std::get_if<Transfer>(&earlier)) {
      if (transfer->captured())
        throw std::invalid_argument(
            "`after` holds a transfer that is in a CUDA graph; order by the graph's stream instead");
      Access::of(*transfer).attend();
      Access::of(*transfer).status()->followed = true;
      prerequisites.add_outcome(Access::of(*transfer).status());
    } else {
      prerequisites.add_event(static_cast<cuda::EventHandle>(std::get<CudaEvent>(earlier).handle));
    }
  }
}

}  // namespace

Order order_of(const std::optional<After>& after, const std::optional<CudaStream>& stream,
               std::span<const shares::SharedRegion> regions) {
  Order order;
  if (stream)
    order.stream = cuda::CallerStream::of(stream->handle, stream->gpu ? stream->gpu : only_gpu(regions));
  if (order.stream && order.stream->capture != nullptr && after && !after->empty())
    throw Unsupported(
        "`after` cannot be captured into a CUDA graph; make the stream wait for that work instead");
  if (after) add(order.after, *after);
  if (!after && !stream) shares::add_current_streams(order.after, regions);
  return order;
}

transfer::SharedStatus start(Core& core, const transfer::Prepared& prepared, Order order,
                             transfer::Errand errand) {
  transfer::SharedStatus status =
      order.stream ? core.streams.start(prepared, std::move(order.after), std::move(errand), *order.stream)
                   : core.engine.start(prepared, std::move(order.after), std::move(errand));
  for (const peers::SharedPeer& peer : prepared.itinerary->peers) track(*peer, status);
  return status;
}

void track(peers::Peer& peer, const transfer::SharedStatus& status) {
  if (!status->inspect_replays && !status->is_settled()) peer.transfers.add(status);
}

}  // namespace peerlane::detail
