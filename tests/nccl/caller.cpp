#include "nccl/caller.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstring>
#include <filesystem>

#include "nccl/results.hpp"

namespace peerlane::test {
namespace {

template <class Table>
constexpr bool has_sessions = !std::is_same_v<Table, abi::Table10>;

template <class Properties>
Caller::Device describe(abi::Result (*ask)(int, Properties*), int number) {
  constexpr std::uint8_t poison = 0x5a;
  struct {
    Properties properties;
    std::uint8_t beyond;
  } room;
  std::memset(&room, poison, sizeof room);
  check(ask(number, &room.properties));
  const Properties& got = room.properties;
  bool is_sound = room.beyond == poison && got.guid == static_cast<std::uint64_t>(number) &&
                  got.registrations_are_global == 0 && got.forces_flush == 0 && got.port == 0 &&
                  got.latency_us == 0 && got.max_connections == 1 << 16 && got.max_grouped_receives == 1 &&
                  got.offload_type == 0 && got.offload_version == 0 && got.merged_count == 1 &&
                  got.merged_devices[0] == number && got.max_p2p_bytes == 1 << 30 &&
                  got.max_collective_bytes == 1 << 30;
  if constexpr (requires { got.max_multi_request_size; }) is_sound &= got.max_multi_request_size == 1;
  if constexpr (requires { got.rail; }) is_sound &= got.rail == -1 && got.plane == -1;
  if (!is_sound) throw std::runtime_error(fmt::format("a property of device {} is wrong", number));
  return {got.name, got.pci_path != nullptr ? got.pci_path : "", got.pointers, got.mbit_per_s};
}

}  // namespace

Caller& Caller::get() {
  // NCCL's state is not destroyed at exit either.
  static auto* const caller = new Caller;
  return *caller;
}

void Caller::init(int version) {
  const auto plugin = std::filesystem::read_symlink("/proc/self/exe").parent_path() / PEERLANE_NCCL_PLUGIN;
  library_ = dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) throw std::runtime_error(dlerror());
  void* table = dlsym(library_, fmt::format("ncclNetPlugin_v{}", version).c_str());
  if (table == nullptr) throw std::runtime_error(dlerror());
  if (version == 10) table_ = static_cast<abi::Table10*>(table);
  if (version == 11) table_ = static_cast<abi::Table11*>(table);
  if (version == 12) table_ = static_cast<abi::Table12*>(table);
  check(std::visit(
      [this]<class Table>(Table* table) {
        if constexpr (has_sessions<Table>) {
          abi::Config config;
          return table->init(&session_, 42, &config, take_log, nullptr);
        } else {
          return table->init(take_log, nullptr);
        }
      },
      table_));
}

void Caller::finalize() {
  if (library_ == nullptr) return;
  for (End& end : ends) end.close();
  ends.clear();
  close_listener();
  std::visit(
      [this]<class Table>(Table* table) {
        if constexpr (has_sessions<Table>) check(table->finalize(std::exchange(session_, nullptr)));
      },
      table_);
  dlclose(std::exchange(library_, nullptr));
}

const abi::ConnectionCalls& Caller::calls() const {
  return *std::visit([](const auto* table) { return &table->calls; }, table_);
}

std::vector<Caller::Device> Caller::devices() const {
  return std::visit(
      [](const auto* table) {
        int count = 0;
        check(table->devices(&count));
        std::vector<Device> devices(count);
        for (int number = 0; number < count; ++number) devices[number] = describe(table->properties, number);
        return devices;
      },
      table_);
}

Handle Caller::listen(int device) {
  Handle handle{};
  check(std::visit(
      [&]<class Table>(Table* table) {
        if constexpr (has_sessions<Table>) {
          return table->listen(session_, device, handle.data(), &listener_);
        } else {
          return table->listen(device, handle.data(), &listener_);
        }
      },
      table_));
  return handle;
}

bool Caller::try_to_connect(Handle handle, int memory_type) {
  void* sender = this;
  void* offload = nullptr;
  check(std::visit(
      [&]<class Table>(Table* table) {
        if constexpr (has_sessions<Table>) {
          return table->connect(session_, 0, handle.data(), &sender, &offload);
        } else {
          abi::Config config;
          return table->connect(0, &config, handle.data(), &sender, &offload);
        }
      },
      table_));
  if (sender != nullptr) ends.emplace_back(calls(), sender, true, memory_type);
  return sender != nullptr;
}

bool Caller::try_to_accept(int memory_type) {
  void* receiver = this;
  void* offload = nullptr;
  check(calls().accept(listener_, &receiver, &offload));
  if (receiver == nullptr) return false;
  close_listener();
  ends.emplace_back(calls(), receiver, false, memory_type);
  return true;
}

void Caller::close_listener() {
  if (listener_ != nullptr) check(calls().close_listener(std::exchange(listener_, nullptr)));
}

}  // namespace peerlane::test
