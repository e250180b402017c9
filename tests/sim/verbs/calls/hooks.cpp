// The library's side of hooks.hpp.

#include <string_view>

#include "verbs/nic.hpp"

using namespace peerlane::sim::verbs;

namespace {

bool with_device(std::string_view name, const std::function<void(Device&)>& body) {
  const int error = call([&] {
    for (Device& device : nic().devices) {
      if (device.name == name) return body(device);
    }
    throw Refusal{ENODEV};
  });
  return error == 0;
}

}  // namespace

bool peerlane_sim_verbs_cut_after(const char* name, std::uint64_t bytes) {
  return with_device(name, [&](Device& device) {
    device.bytes_until_cut = bytes;
    nic().wake();
  });
}

bool peerlane_sim_verbs_delay(const char* name, bool delayed) {
  return with_device(name, [&](Device& device) {
    nic().take_turn();  // What has arrived by now is treated by the old setting.
    device.delayed = delayed;
    nic().take_turn();
    nic().wake();
  });
}

bool peerlane_sim_verbs_take_counters(const char* name, Counters* counters) {
  return with_device(name, [&](Device& device) { *counters = std::exchange(device.counters, {}); });
}

void peerlane_sim_verbs_alive(Alive* alive) {
  call([&] {
    *alive = {nic().contexts, nic().queue_pairs.size(), nic().regions.size(), nic().regions.locked_bytes(),
              nic().held_bytes()};
  });
}

void peerlane_sim_verbs_memlock(std::uint64_t bytes) {
  call([&] { nic().memlock = bytes; });
}
