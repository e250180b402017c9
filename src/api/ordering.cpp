#include "api/ordering.hpp"

#include <algorithm>
#include <cstring>

#include "api/blocking.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "transfer/prepare.hpp"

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

template <class Entry>
std::vector<std::int64_t> widened(const std::string& bytes) {
  std::vector<Entry> entries(bytes.size() / sizeof(Entry));
  bytes.copy(reinterpret_cast<char*>(entries.data()), bytes.size());
  return {entries.begin(), entries.end()};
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

std::vector<std::int64_t> read_list(Core& core, const shares::View& list, const std::optional<After>& after,
                                    const std::optional<CudaStream>& stream) {
  const auto bytes = std::make_shared<std::string>(list.selection().nbytes(), '\0');
  const shares::View dst = messaging::view_of(bytes);
  const transfer::Pair pair{.dst = &dst, .src = &list, .as_bytes = true};
  const transfer::Prepared copy = transfer::prepare({&pair, 1}).within(route::no_sms);

  Order order = order_of(after, stream, copy.regions);
  if (order.stream && order.stream->capture != nullptr) {
    throw Unsupported(
        "an index list on a GPU can be captured only where one kernel makes the whole copy; "
        "for other lanes, and to send or receive, give the list in host memory");
  }
  if (order.stream) order.after.add_stream(order.stream->gpu, order.stream->handle);
  const transfer::SharedStatus status = core.engine.start(copy, std::move(order.after), {.counts = false});
  complete(core.engine, *status);
  return list.selection().dtype == DType::int32 ? widened<std::int32_t>(*bytes)
                                                : widened<std::int64_t>(*bytes);
}

shares::View with_lists_read(Core& core, const shares::View& view, const std::optional<After>& after,
                             const std::optional<CudaStream>& stream) {
  static std::atomic<bool> mentioned;
  shares::View resolved =
      view.resolved([&](const shares::View& list) { return read_list(core, list, after, stream); });
  if (view.is_live() && !mentioned.exchange(true)) {
    os::log(LogLevel::info,
            "a call waited for the GPU in order to read an index list; one in host memory needs no wait");
  }
  return resolved;
}

}  // namespace peerlane::detail
