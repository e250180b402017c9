#include "api/index_lists.hpp"

#include <algorithm>
#include <cstring>

#include "api/blocking.hpp"
#include "api/ordering.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "transfer/planning/prepare.hpp"

namespace peerlane::detail {
namespace {

template <class Entry>
std::vector<std::int64_t> widened(const std::string& bytes) {
  std::vector<Entry> entries(bytes.size() / sizeof(Entry));
  bytes.copy(reinterpret_cast<char*>(entries.data()), bytes.size());
  return {entries.begin(), entries.end()};
}

}  // namespace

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
