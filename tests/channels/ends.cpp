#include "channels/ends.hpp"

namespace peerlane::test {

End::End(Site& site, Peer far_peer)
    : peer(std::move(far_peer)),
      slab(site.context.register_memory(site.arena.pointer(0), ArenaSize{}.slab_bytes)),
      signal(site.context.signal()) {}

End::~End() {
  try {
    if (!signal.peer()) signal.post(1 << 30);
  } catch (const Error&) {
    // The context is closed, which releases the kernel too.
  }
  try {
    if (channel) channel->close();
    kernel.await_end();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

void End::make(std::int64_t bytes, const ChannelOptions& options) {
  channel = peer.channel(slab.slice(0, guard, guard + bytes), options);
}

void End::launch(Script script) {
  if (channel) script.channel = channel->device_handle(patience);
  script.signal = signal.device_handle();
  kernel.launch(script);
}

bool Pairing::near_is_direct() const {
  return !near_proxy && wiring.path != Path::network &&
         !(wiring.path == Path::cuda_ipc && wiring.far == Memory::gpu_pool);
}

std::ostream& operator<<(std::ostream& out, const Pairing& pairing) {
  return out << pairing.wiring << (pairing.near_proxy ? "_near_proxy" : "")
             << (pairing.far_proxy ? "_far_proxy" : "");
}

std::vector<Pairing> pairings() {
  using enum Memory;
  return {{{Path::two_contexts, gpu, gpu}},
          {{Path::two_contexts, gpu, gpu_allocated}, true, false},
          {{Path::cuda_ipc, gpu_allocated, gpu}},
          {{Path::cuda_ipc, gpu, gpu_allocated}, false, true},
          {{Path::cuda_ipc, gpu, gpu}, true, true},
          {{Path::cuda_ipc, gpu, gpu_pool}},
          {{Path::network, gpu, gpu}}};
}

Ends::Ends(Pairing joined, const Options& options) : Link(joined.wiring, {}, options), pairing(joined) {
  fill(1);
  near.kept = std::make_shared<End>(near, near.context.connect(far.address(), {.timeout = patience}));
  far.call([](Site& site) { site.kept = std::make_shared<End>(site, site.context.accept(patience)); });
}

void Ends::make_near(std::int64_t tag) { end().make(near_bytes, {tag, pairing.near_proxy}); }

void Ends::make_far(std::int64_t tag) {
  far.call([](Site& site, ChannelOptions options) { End::of(site).make(far_bytes, options); },
           ChannelOptions{tag, pairing.far_proxy});
}

void Ends::make() {
  make_near();
  make_far();
  channel().device_handle(patience);
  far.call([](Site& site) { End::of(site).channel->device_handle(patience); });
}

unsigned long Ends::run(const Script& script) {
  launch(script);
  return finish();
}

void Ends::launch_far(const Script& script) {
  far.call([](Site& site, const Script& given) { End::of(site).launch(given); }, script);
}

unsigned long Ends::finish_far() {
  return far.call([](Site& site) { return End::of(site).kernel.finish(); });
}

void Ends::close_far() {
  far.call([](Site& site) { End::of(site).channel->close(); });
}

void Ends::expect(const Call& call) {
  std::uint8_t* here = near_model.data() + End::guard + call.near;
  std::uint8_t* there = far_model.data() + End::guard + call.far;
  call.kind == Call::put ? std::copy_n(here, call.bytes, there) : std::copy_n(there, call.bytes, here);
}

}  // namespace peerlane::test
