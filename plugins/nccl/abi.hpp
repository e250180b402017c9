#pragma once

// What NCCL expects of a net plugin, in versions 10 to 12. The layouts are NCCL's, and the names are ours.

#include <array>
#include <cstddef>
#include <cstdint>

namespace peerlane::nccl::abi {

enum class Result : int { success, cuda, system, internal, argument, usage, remote };

/// What `listen` may write for `connect`.
constexpr std::size_t handle_bytes = 128;
/// In flight on one connection.
constexpr std::size_t max_requests = 32;

/// A registration has one of these, and a device a mask of them.
constexpr int host_pointers = 1;
constexpr int cuda_pointers = 2;

enum class Level : int { warning = 2, info = 3 };
using Logger = void (*)(Level level, unsigned long subsystems, const char* file, int line, const char* format,
                        ...);
constexpr unsigned long init_and_net = 0x11;

struct Config {
  int traffic_class = -1;  ///< Negative if it is not set.
};

template <std::size_t MaxMerged>
struct CommonProperties {
  const char* name;
  const char* pci_path;
  std::uint64_t guid;  ///< Devices of one chip have the same.
  int pointers;
  int registrations_are_global;
  int forces_flush;
  int mbit_per_s;
  int port;
  float latency_us;
  int max_connections;
  int max_grouped_receives;
  int offload_type;
  int offload_version;
  int merged_count;
  std::array<int, MaxMerged> merged_devices;
  std::size_t max_p2p_bytes;
  std::size_t max_collective_bytes;
};

using Properties10 = CommonProperties<4>;

struct Properties11 : CommonProperties<4> {
  int max_multi_request_size;
};

struct Properties12 : CommonProperties<8> {
  int max_multi_request_size;
  std::int16_t rail;
  std::int16_t plane;
};

/// The part of a table that all three versions have alike. NCCL does without what is null.
struct ConnectionCalls {
  Result (*accept)(void* listener, void** receiver, void** offload);
  Result (*register_memory)(void* connection, void* data, std::size_t bytes, int type, void** registration);
  void* register_dma_buf;
  Result (*deregister_memory)(void* connection, void* registration);
  Result (*isend)(void* sender, void* data, std::size_t bytes, int tag, void* registration, void* profiled,
                  void** request);
  Result (*irecv)(void* receiver, int count, void** data, std::size_t* bytes, int* tags, void** registrations,
                  void** profiled, void** request);
  Result (*iflush)(void* receiver, int count, void** data, int* bytes, void** registrations, void** request);
  Result (*test)(void* request, int* done, int* bytes);
  Result (*close_sender)(void* sender);
  Result (*close_receiver)(void* receiver);
  Result (*close_listener)(void* listener);
  void* device_registration;
  void* note_consumed;
  void* merge_devices;
};

struct Table10 {
  const char* name;
  Result (*init)(Logger logger, void* profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, Properties10* properties);
  Result (*listen)(int device, void* handle, void** listener);
  Result (*connect)(int device, Config* config, void* handle, void** sender, void** offload);
  ConnectionCalls calls;
};

/// From version 11 on, each communicator has a session.
template <class Properties>
struct SessionTable {
  const char* name;
  Result (*init)(void** session, std::uint64_t communicator, Config* config, Logger logger, void* profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, Properties* properties);
  Result (*listen)(void* session, int device, void* handle, void** listener);
  Result (*connect)(void* session, int device, void* handle, void** sender, void** offload);
  ConnectionCalls calls;
  Result (*finalize)(void* session);
  void* set_attributes;
};

using Table11 = SessionTable<Properties11>;
using Table12 = SessionTable<Properties12>;

static_assert(sizeof(Properties10) == 104 && sizeof(Properties11) == 112 && sizeof(Properties12) == 128);
static_assert(offsetof(Properties10, merged_count) == 64);
static_assert(sizeof(Table10) == 160 && sizeof(Table11) == 176 && sizeof(Table12) == 176);

}  // namespace peerlane::nccl::abi
