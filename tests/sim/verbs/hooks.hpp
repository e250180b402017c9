#pragma once

// What a test can ask of the simulated verbs beyond their API. Needs neither verbs.h nor linking.
// Everything concerns the calling process alone. GPUDirect is set in the driver's hooks.
//
// The first device list or hook of a process reads these:
//
//   PEERLANE_SIM_NICS      The devices, such as "sim0:ib:100,sim1:down". "sim0,sim1" if it is not set.
//                          Options: ib, down, a rate in Gb/s, mtu=BYTES, max_msg=BYTES.
//   PEERLANE_SIM_HOST      Gives the devices other addresses.
//   PEERLANE_SIM_MEMLOCK   As `set_memlock`.

#include <dlfcn.h>

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "../hooks.hpp"

namespace peerlane::sim::verbs {

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

/// Of one device.
struct Counters {
  // Counted when they are posted.
  std::uint64_t send_requests = 0;  ///< Of every opcode.
  std::uint64_t receive_requests = 0;
  std::uint64_t signalled = 0;
  std::uint64_t reads = 0;
  std::uint64_t writes = 0;  ///< With immediate data or without.

  // Payload, counted as it moves.
  std::uint64_t bytes_in = 0;
  std::uint64_t bytes_out = 0;
  std::uint64_t bytes_to_gpu = 0;
  std::uint64_t bytes_from_gpu = 0;

  std::uint64_t registrations = 0;  ///< Those that succeeded.
};

/// Of all devices.
struct Alive {
  std::uint64_t contexts = 0;
  std::uint64_t queue_pairs = 0;
  std::uint64_t regions = 0;
  std::uint64_t locked_bytes = 0;
  std::uint64_t held_bytes = 0;  ///< Payload that `delay` keeps from landing.

  bool operator==(const Alive&) const = default;
};

}  // namespace peerlane::sim::verbs

// Those that name a device give false if there is no such device.
extern "C" {
[[gnu::visibility("default")]] bool peerlane_sim_verbs_cut_after(const char* device, std::uint64_t bytes);
[[gnu::visibility("default")]] bool peerlane_sim_verbs_delay(const char* device, bool delayed);
[[gnu::visibility("default")]] bool peerlane_sim_verbs_take_counters(
    const char* device, peerlane::sim::verbs::Counters* counters);
[[gnu::visibility("default")]] void peerlane_sim_verbs_alive(peerlane::sim::verbs::Alive* alive);
[[gnu::visibility("default")]] void peerlane_sim_verbs_memlock(std::uint64_t bytes);
}

namespace peerlane::sim::verbs {

/// Loads libibverbs. Null if there is none, or if it lacks that name.
inline void* find_hook(const char* name) {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

/// True if libibverbs.so.1 is the simulated one. Otherwise the functions below throw.
inline bool present() { return find_hook("peerlane_sim_verbs_alive") != nullptr; }

template <class Function>
Function* hook(const char* name) {
  if (!present()) throw std::logic_error("libibverbs is not the simulated one");
  return reinterpret_cast<Function*>(find_hook(name));
}

template <class Function, class Argument>
void call_for_device(const char* name, const std::string& device, Argument argument) {
  if (!hook<Function>(name)(device.c_str(), argument))
    throw std::invalid_argument("no simulated device is named " + device);
}

/// Cuts the port once exactly `bytes` more of payload have passed, in and out together. If they end a message
/// that comes in, it completes here, and its acknowledgement is lost.
inline void cut_after(const std::string& device, std::uint64_t bytes) {
  call_for_device<decltype(peerlane_sim_verbs_cut_after)>("peerlane_sim_verbs_cut_after", device, bytes);
}

/// Nothing passes the port, which still reads ACTIVE. Requests from either side fail when their retries end.
inline void cut(const std::string& device) { cut_after(device, 0); }

/// Requests that still have retries go on. Also cancels a `cut_after`.
inline void mend(const std::string& device) { cut_after(device, unlimited); }

/// Holds what arrives. Its sender hears nothing, and so fails when its retries end.
inline void delay(const std::string& device) {
  call_for_device<decltype(peerlane_sim_verbs_delay)>("peerlane_sim_verbs_delay", device, true);
}

/// Lands what was held before it returns, even if the sender is gone. What was meant for a queue pair that
/// has since been destroyed, reset or broken is dropped.
inline void release(const std::string& device) {
  call_for_device<decltype(peerlane_sim_verbs_delay)>("peerlane_sim_verbs_delay", device, false);
}

/// What has happened since the last call.
inline Counters take_counters(const std::string& device) {
  Counters counters;
  call_for_device<decltype(peerlane_sim_verbs_take_counters)>("peerlane_sim_verbs_take_counters", device,
                                                              &counters);
  return counters;
}

inline Alive alive() {
  Alive alive;
  hook<decltype(peerlane_sim_verbs_alive)>("peerlane_sim_verbs_alive")(&alive);
  return alive;
}

/// Registering host memory fails with ENOMEM beyond this total. As in Linux, each region counts whole pages,
/// whether or not another has them too.
inline void set_memlock(std::uint64_t bytes) {
  hook<decltype(peerlane_sim_verbs_memlock)>("peerlane_sim_verbs_memlock")(bytes);
}

}  // namespace peerlane::sim::verbs
