#include "channels/direct.hpp"

#include "cuda/gpu.hpp"
#include "cuda/handles.hpp"
#include "shares/share.hpp"

namespace peerlane::channels {

bool HeldMemory::is_possible(const transfer::Itinerary& put) {
  const transfer::Leg& leg = put.legs.front();
  // The kernels' fences span one GPU, even where it can reach another's memory.
  return leg.choice.way == route::Way::mapped && !leg.facts.two_gpus && !leg.facts.has_fabric_handle &&
         leg.far.on_gpu() && leg.far.gpu == leg.near.gpu && leg.far.sequence.runs() == 1;
}

HeldMemory::HeldMemory(std::shared_ptr<const transfer::Itinerary> put)
    : put_(std::move(put)), hold_(put_->legs.front()) {}

memory::Address HeldMemory::address() const {
  return layout::Cursor(put_->legs.front().far.sequence, 0).peek().address;
}

void shut_gate(int gpu, detail::ChannelCounters* counters, const Mailbox& mailbox) {
  constexpr std::size_t half = sizeof(std::uint32_t);
  const cuda::OnGpu on_gpu(gpu);
  const cuda::Stream stream = cuda::make_stream();
  // A copy engine, since the SMs may all be taken.
  const auto copy_half = [&](cuda::Address dst, cuda::Address src) {
    cuda::check(cuda::driver().cuMemcpyAsync(dst, src, half, stream.get()), "closing a channel");
    cuda::check(cuda::driver().cuStreamSynchronize(stream.get()), "closing a channel");
  };
  const auto gate = reinterpret_cast<cuda::Address>(counters) + offsetof(detail::ChannelCounters, gate);
  std::uint64_t& word = *mailbox.spare_word();
  const auto copy_of_gate = reinterpret_cast<cuda::Address>(&word);

  word = detail::ChannelCounters::gate_shut;
  copy_half(gate + half, copy_of_gate + half);
  os::poll_until(os::never, [&] {
    copy_half(copy_of_gate, gate);
    return word == detail::ChannelCounters::gate_shut;
  });
}

}  // namespace peerlane::channels
