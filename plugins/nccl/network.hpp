#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "peerlane/network.hpp"
#include "porters.hpp"
#include "switchboard.hpp"
#include "trays.hpp"

namespace peerlane::nccl {

/// A port, as NCCL plans with it.
struct NetDevice : NetworkPort {
  bool reaches_gpu = false;
};

/// Memory as NCCL names it.
struct Buffer {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  bool is_on_gpu = false;

  friend auto operator<=>(const Buffer&, const Buffer&) = default;
};

/// What the communicators of a process have in common. One context serves all devices, so that a transfer has
/// every rail to spread over and to fall back on.
class Network {
 public:
  /// Lives for as long as somebody holds it.
  static std::shared_ptr<Network> join();

  /// Those that the process's first network had, since NCCL counts them only once. Throws before that.
  static const std::vector<NetDevice>& devices();
  static const NetDevice& device(int number);

  Network();

  Context& context() { return context_; }
  Switchboard& switchboard() { return switchboard_; }
  Trays& trays() { return trays_; }
  Porters& porters() { return porters_; }

  /// Throws unless a device reaches the calling thread's GPU.
  void require_gpudirect();

  /// NCCL registers one buffer with many connections, and a NIC should pin it only once.
  Region hold(const Buffer& buffer);
  /// After the last holder's call, nothing touches the buffer.
  void release(const Buffer& buffer);

  /// Long enough for a frozen peer to be given up.
  Seconds patience() const { return 2 * *context_.options().peer_timeout; }

 private:
  struct Held {
    Region region;
    int holders = 0;
  };

  /// Tries each device on the calling thread's GPU. A first message would do that under a spinning kernel.
  bool try_gpudirect();

  Context context_;
  Switchboard switchboard_{context_};
  Trays trays_{context_};
  Porters porters_;
  std::mutex mutex_;
  std::map<Buffer, Held> held_;
};

}  // namespace peerlane::nccl
