#include "bench/ceiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "bench/gpu.hpp"
#include "route/rails.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

using Copy = std::function<void(std::span<std::byte> to, std::span<std::byte> from)>;

std::string counted(int count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Both buffers are in this process, and of the kinds that the two sides use.
Ceiling between_buffers(std::string name, const CeilingCase& measured, Context& context, Copy copy) {
  const Tensor near = random_buffer(context, measured.nbytes, measured.near);
  const Tensor far = random_buffer(context, measured.nbytes, measured.far);
  return {std::move(name),
          [owners = std::pair(near, far), near = bytes_of(near), far = bytes_of(far),
           copy = std::move(copy)](Op op) { op == Op::get ? copy(near, far) : copy(far, near); }};
}

Copy on_stream(const Gpu& gpu) {
  return [stream = std::make_shared<Stream>(gpu)](auto to, auto from) {
    stream->copy(to.data(), from.data(), to.size());
  };
}

Ceiling host_ceiling(const CeilingCase& measured, Context& context, int threads) {
  // A thread with less to do costs more than it saves.
  constexpr std::uint64_t least_part = 256 * kib;
  const auto team =
      std::make_shared<Team>(std::clamp<std::uint64_t>(measured.nbytes / least_part, 1, threads));
  const auto copy = [team](std::span<std::byte> to, std::span<std::byte> from) {
    team->run([&](int member) {
      const std::span<std::byte> part = part_of(to, member, team->size());
      std::memcpy(part.data(), part_of(from, member, team->size()).data(), part.size());
    });
  };
  return between_buffers("memcpy on " + counted(team->size(), "thread"), measured, context, copy);
}

Ceiling gpu_ceiling(CeilingCase measured, Context& context) {
  const Gpu gpu((measured.near.device.is_cuda() ? measured.near : measured.far).device.index());
  if (measured.near.device.is_cuda() && measured.far.device.is_cuda()) {
    if (measured.lane != Lane::shm) {
      return between_buffers("one contiguous device copy", measured, context, on_stream(gpu));
    }
    // That lane passes through the host, so the bus is the limit.
    measured.far = {Device::cpu(), Memory::pinned, measured.near.device.index()};
  }
  Place& host = measured.near.device.is_cuda() ? measured.far : measured.near;
  if (host.memory == Memory::ordinary) {
    return between_buffers("plain cuMemcpy of pageable memory", measured, context,
                           [gpu](auto to, auto from) { gpu.copy(to.data(), from.data(), to.size()); });
  }
  host.memory = Memory::pinned;
  return between_buffers("one contiguous pinned copy", measured, context, on_stream(gpu));
}

/// As `transfer::Line` does: `threads` shared among the rails, but two for each, and none without a chunk.
int sockets_of_transfer(std::uint64_t nbytes, int threads, int rails) {
  const int most = rails * std::max((threads + rails - 1) / rails, std::min(threads, 2));
  const std::uint64_t chunk = route::chunk_for({}, nbytes, most);
  return static_cast<int>(std::min<std::uint64_t>((nbytes + chunk - 1) / chunk, most));
}

Ceiling socket_ceiling(const CeilingCase& measured, Context& context, Side& far, int threads) {
  RailTallies rails = context.stats().rails;
  std::erase_if(rails, [](const RailTally& rail) { return rail.lane != Lane::tcp || rail.bytes == 0; });
  if (rails.empty()) rails.emplace_back();
  const int sockets = sockets_of_transfer(measured.nbytes, threads, static_cast<int>(rails.size()));
  std::vector<std::string> near_interfaces;
  std::vector<std::string> far_interfaces;
  for (int socket = 0; socket < sockets; ++socket) {
    const RailTally& rail = rails[socket % rails.size()];
    near_interfaces.push_back(rails.size() > 1 ? rail.near : "");
    far_interfaces.push_back(rail.far);
  }
  const auto client = std::make_shared<SocketClient>(far.serve_bare_sockets(far_interfaces), near_interfaces,
                                                     random_buffer(context, measured.nbytes, {}));
  return {counted(sockets, "bare TCP socket") + " sending one buffer", [client](Op op) { client->copy(op); }};
}

}  // namespace

std::optional<Ceiling> make_ceiling(const CeilingCase& measured, Context& context, Side& far) {
  if (measured.lane == Lane::rdma) return std::nullopt;
  const int threads = context.options().threads.value();
  if (measured.lane == Lane::tcp) return socket_ceiling(measured, context, far, threads);
  if (measured.near.device.is_cuda() || measured.far.device.is_cuda()) return gpu_ceiling(measured, context);
  return host_ceiling(measured, context, threads);
}

}  // namespace peerlane::cli
