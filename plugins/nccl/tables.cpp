// The three tables that NCCL looks for, and the calls behind them.

#include <fmt/core.h>

#include "meeting.hpp"
#include "report.hpp"

namespace peerlane::nccl {
namespace {

using abi::Result;
/// A communicator's hold on the network.
using Session = std::shared_ptr<Network>;

constexpr const char* name = "peerlane";
/// What NCCL's own sockets assume of an interface that does not tell.
constexpr int assumed_mbit_per_s = 10000;
/// `test` gives sizes as `int`.
constexpr std::size_t longest_message = 1 << 30;

Session& session_of(void* session) {
  if (session == nullptr) throw std::logic_error("the plugin has not been initialised");
  return *static_cast<Session*>(session);
}

Connection* connection_of(void* connection) { return static_cast<Connection*>(connection); }

/// What NCCL holds is always a `Connection`, whichever end it is.
void* hand_over(std::unique_ptr<Connection> connection) { return connection.release(); }

void check_length(std::size_t bytes) {
  if (bytes > longest_message)
    throw std::invalid_argument(fmt::format("a message has {} bytes, and the limit is 1 GiB", bytes));
}

void mention_traffic_class(const abi::Config* config) {
  if (config != nullptr && config->traffic_class >= 0)
    inform("a communicator's traffic class is not used; PEERLANE_TRAFFIC_CLASS sets one for the process");
}

Result init(void** session, std::uint64_t, abi::Config* config, abi::Logger logger, void*) {
  *session = nullptr;
  use_logger(logger);
  return guarded([&] {
    mention_traffic_class(config);
    *session = new Session(Network::join());
  });
}

/// It also follows an `init` that failed.
Result finalize(void* session) {
  return guarded([&] { delete static_cast<Session*>(session); });
}

Result devices(int* count) {
  return guarded([&] { *count = static_cast<int>(Network::devices().size()); });
}

template <class Properties>
Result properties(int number, Properties* properties) {
  return guarded([&] {
    const NetDevice& device = Network::device(number);
    Properties& out = *properties = {};
    out.name = device.name.c_str();
    out.pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str();
    out.guid = number;
    out.pointers = abi::host_pointers | (device.reaches_gpu ? abi::cuda_pointers : 0);
    out.mbit_per_s = device.mbit_per_s != 0 ? static_cast<int>(device.mbit_per_s) : assumed_mbit_per_s;
    out.max_connections = 1 << 16;
    out.max_grouped_receives = 1;
    out.merged_count = 1;
    out.merged_devices[0] = number;
    out.max_p2p_bytes = out.max_collective_bytes = longest_message;
    if constexpr (requires { out.max_multi_request_size; }) out.max_multi_request_size = 1;
    if constexpr (requires { out.rail; }) out.rail = out.plane = -1;
  });
}

Result listen(void* session, int device, void* handle, void** listener) {
  *listener = nullptr;
  return guarded([&] {
    Network::device(device);
    *listener = new Listener(session_of(session), handle);
  });
}

Result connect(void* session, int device, void* handle, void** sender, void**) {
  *sender = nullptr;
  return guarded([&] {
    Network::device(device);
    *sender = hand_over(nccl::connect(session_of(session), handle));
  });
}

Result accept(void* listener, void** receiver, void**) {
  *receiver = nullptr;
  return guarded([&] { *receiver = hand_over(static_cast<Listener*>(listener)->accept()); });
}

Result register_memory(void* connection, void* data, std::size_t bytes, int type, void** registration) {
  return guarded([&] {
    if (type != abi::host_pointers && type != abi::cuda_pointers)
      throw std::invalid_argument(fmt::format("memory of type {} is neither the host's nor a GPU's", type));
    const Buffer buffer{static_cast<std::byte*>(data), bytes, type == abi::cuda_pointers};
    *registration = new Registration(connection_of(connection)->register_memory(buffer));
  });
}

Result deregister_memory(void* connection, void* registration) {
  const std::unique_ptr<Registration> ended(static_cast<Registration*>(registration));
  return guarded([&] {
    if (ended) connection_of(connection)->deregister_memory(*ended);
  });
}

/// Tags only choose within a group of receives, and there are no groups.
Result isend(void* sender, void* data, std::size_t bytes, int, void* registration, void*, void** request) {
  *request = nullptr;
  return guarded([&] {
    check_length(bytes);
    *request = static_cast<Sender*>(connection_of(sender))
                   ->send(data, bytes, static_cast<Registration*>(registration));
  });
}

Result irecv(void* receiver, int count, void** data, std::size_t* bytes, int*, void** registrations, void**,
             void** request) {
  *request = nullptr;
  return guarded([&] {
    if (count != 1) throw std::invalid_argument(fmt::format("receives come singly, not {} at once", count));
    *request = static_cast<Receiver*>(connection_of(receiver))
                   ->receive(data[0], bytes[0], static_cast<Registration*>(registrations[0]));
  });
}

/// A receive is done only once a running kernel can see its bytes.
Result iflush(void*, int, void**, int*, void**, void** request) {
  *request = nullptr;
  return Result::success;
}

Result test(void* request, int* done, int* bytes) {
  *done = 0;
  return guarded([&] {
    Request& tested = *static_cast<Request*>(request);
    const std::optional<std::size_t> size = tested.connection->test(tested);
    *done = size ? 1 : 0;
    if (size && bytes != nullptr) *bytes = static_cast<int>(*size);
  });
}

template <class Object>
Result close(void* object) {
  return guarded([&] { delete static_cast<Object*>(object); });
}

constexpr abi::ConnectionCalls calls{.accept = accept,
                                     .register_memory = register_memory,
                                     .register_dma_buf = nullptr,
                                     .deregister_memory = deregister_memory,
                                     .isend = isend,
                                     .irecv = irecv,
                                     .iflush = iflush,
                                     .test = test,
                                     .close_sender = close<Connection>,
                                     .close_receiver = close<Connection>,
                                     .close_listener = close<Listener>,
                                     .device_registration = nullptr,
                                     .note_consumed = nullptr,
                                     .merge_devices = nullptr};

template <class Properties>
constexpr abi::SessionTable<Properties> with_sessions{
    name, init, devices, properties<Properties>, listen, connect, calls, finalize, nullptr};

/// Version 10 has one session, which never ends.
void* only_session = nullptr;

constexpr abi::Table10 without_sessions{
    name,
    [](abi::Logger logger, void* profiler) {
      return only_session != nullptr ? Result::success : init(&only_session, 0, nullptr, logger, profiler);
    },
    devices,
    properties<abi::Properties10>,
    [](int device, void* handle, void** listener) { return listen(only_session, device, handle, listener); },
    [](int device, abi::Config*, void* handle, void** sender, void** offload) {
      return connect(only_session, device, handle, sender, offload);
    },
    calls};

}  // namespace

// Not const, since NCCL takes them as writable.
extern "C" {
PEERLANE_API constinit abi::Table10 ncclNetPlugin_v10 = without_sessions;
PEERLANE_API constinit abi::Table11 ncclNetPlugin_v11 = with_sessions<abi::Properties11>;
PEERLANE_API constinit abi::Table12 ncclNetPlugin_v12 = with_sessions<abi::Properties12>;
}

}  // namespace peerlane::nccl
