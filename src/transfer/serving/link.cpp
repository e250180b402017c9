#include "transfer/serving/link.hpp"

#include <fmt/core.h>

#include "copier/cpu_copy.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::transfer {

std::uint64_t take_batch(layout::Cursor& cursor, std::uint64_t bytes, std::vector<iovec>& batch) {
  batch.clear();
  std::uint64_t taken = 0;
  while (taken < bytes && batch.size() < max_batch_runs) {
    const layout::Run run = cursor.take(bytes - taken);
    batch.push_back({reinterpret_cast<void*>(run.address), run.bytes});
    taken += run.bytes;
  }
  return taken;
}

std::uint64_t Link::move(Flow flow, const copier::Operand& operand, layout::Range range,
                         const copier::Stop& stop) {
  if (range.bytes == 0) return 0;
  if (!operand.on_gpu() && channel_->in_place() != nullptr)
    return move_in_place(flow, operand.sequence, range, stop);
  if (!operand.on_gpu() && operand.sequence.mean_run() >= channel_->shortest_direct_run()) {
    return move_directly(flow, operand.sequence, range, stop);
  }
  // Staging is taken only once the sender has its own, so that no two pipelines wait for each other's.
  if (flow == Flow::in && !await(flow, stop)) return 0;
  std::uint64_t moved = 0;
  const auto carry = [&](std::span<std::byte> slice, std::uint64_t) {
    const std::uint64_t count = move_buffer(flow, slice, stop);
    moved += count;
    return count == slice.size();
  };
  (flow == Flow::out ? copier::pack_slices : copier::unpack_slices)(operand, range, stop, carry, peer_.get());
  return moved;
}

void Link::skip(Flow flow, std::uint64_t bytes) {
  std::vector<std::byte> scrap(std::min(bytes, route::thresholds::packed_slice));
  while (bytes > 0) bytes -= move_buffer(flow, std::span(scrap).first(std::min(bytes, scrap.size())), {});
}

wire::Frame Link::receive_frame() {
  constexpr std::size_t step = 1 << 20;
  wire::FrameHeader header;
  move_buffer(Flow::in, std::as_writable_bytes(std::span(&header, 1)), {});
  if (header.bytes > wire::max_frame_bytes) wire::throw_malformed();
  wire::Frame frame{header.type, {}};
  for (std::size_t filled = 0; filled < header.bytes; filled = frame.body.size()) {
    frame.body.resize(std::min<std::size_t>(header.bytes, filled + step));
    move_buffer(Flow::in, std::as_writable_bytes(std::span(frame.body).subspan(filled)), {});
  }
  return frame;
}

void Link::send_first_frame(const wire::Frame& frame) {
  std::string bytes = frame.on_the_wire();
  const iovec whole{bytes.data(), bytes.size()};
  // If the kernel takes no descriptor now, the frame goes without, and the other end says that it is missing.
  const std::size_t sent = channel_->socket().send_some({&whole, 1}, frame.attached.get());
  if (sent < bytes.size()) move_buffer(Flow::out, std::as_writable_bytes(std::span(bytes).subspan(sent)), {});
}

wire::Frame Link::receive_first_frame() {
  wire::FrameReader reader(wire::max_handshake_bytes);
  while (true) {
    if (std::optional<wire::Frame> frame = reader.read(channel_->socket())) return std::move(*frame);
    await(Flow::in, {});
  }
}

std::uint64_t Link::move_in_place(Flow flow, const layout::Sequence& sequence, layout::Range range,
                                  const copier::Stop& stop) {
  lanes::Channel::InPlace& memory = *channel_->in_place();
  const copier::Operand whole = copier::Operand::of(memory.all(flow), route::Residence::pageable);
  std::uint64_t moved = 0;
  while (moved < range.bytes && !(stop && stop())) {
    peer_->throw_if_lost();
    const layout::Range window = memory.window(flow);
    const std::uint64_t bytes = std::min(window.bytes, range.bytes - moved);
    if (bytes == 0) {
      if (!await(flow, stop)) break;
      continue;
    }
    // What goes into the window stays in the cache, where the other end finds it soonest.
    flow == Flow::out
        ? copier::copy_on_cpu(whole.sequence, sequence, {window.from, range.from + moved, bytes})
        : copier::copy_chunk_on_cpu(sequence, whole.sequence, {range.from + moved, window.from, bytes});
    memory.pass(flow, bytes);
    moved += bytes;
  }
  return moved;
}

std::uint64_t Link::move_directly(Flow flow, const layout::Sequence& sequence, layout::Range range,
                                  const copier::Stop& stop) {
  layout::Cursor cursor(sequence, range.from);
  std::uint64_t moved = 0;
  while (moved < range.bytes) {
    const std::uint64_t wanted =
        take_batch(cursor, std::min(range.bytes - moved, route::thresholds::direct_batch), batch_);
    const std::uint64_t count = move_buffers(flow, batch_, stop);
    moved += count;
    if (count < wanted) break;
  }
  return moved;
}

std::uint64_t Link::move_buffer(Flow flow, std::span<std::byte> buffer, const copier::Stop& stop) {
  iovec whole{buffer.data(), buffer.size()};
  return move_buffers(flow, {&whole, 1}, stop);
}

std::uint64_t Link::move_buffers(Flow flow, std::span<iovec> buffers, const copier::Stop& stop) {
  std::uint64_t moved = 0;
  while (!buffers.empty() && !(stop && stop())) {
    peer_->throw_if_lost();
    std::size_t count = channel_->move_some(flow, buffers);
    if (count == 0 && !await(flow, stop)) break;
    moved += count;
    for (; !buffers.empty() && count >= buffers[0].iov_len; buffers = buffers.subspan(1))
      count -= buffers[0].iov_len;
    if (count > 0)
      buffers[0] = {static_cast<std::byte*>(buffers[0].iov_base) + count, buffers[0].iov_len - count};
  }
  return moved;
}

bool Link::await(Flow flow, const copier::Stop& stop) {
  return await([&](os::Deadline deadline) { return channel_->wait(flow, deadline); }, stop);
}

bool Link::await(const std::function<bool(os::Deadline)>& wait, const copier::Stop& stop) {
  // Counted in turns rather than by the clock, so that a freeze of this process is not blamed on the peer.
  constexpr std::chrono::milliseconds turn{10};
  for (os::Duration waited{}; !wait(os::Clock::now() + turn); waited += turn) {
    if (stop && stop()) return false;
    if (idle_) idle_();
    if (waited >= patience_) {
      peer_->drop(fmt::format("a transfer made no progress for {:g} s, the peer_timeout",
                              Seconds(patience_).count()));
    }
    peer_->throw_if_lost();
  }
  return true;
}

}  // namespace peerlane::transfer
