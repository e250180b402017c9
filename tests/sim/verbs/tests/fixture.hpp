#pragma once

// What the tests of the simulated verbs share. They load libibverbs at run time, as peerlane does.

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "verbs/hooks.hpp"

/// The loaded library's function of that name.
#define VERB(name) reinterpret_cast<decltype(&::name)>(peerlane::sim::verbs::find_hook(#name))

namespace peerlane::sim::verbs {

using Bytes = std::vector<unsigned char>;
template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

constexpr int all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr std::uint32_t queue_depth = 15;
constexpr std::uint32_t buffer_bytes = 1 << 20;
constexpr std::uint32_t immediate = 0x01020304;
/// How long something that must not happen is given the chance to.
constexpr std::chrono::milliseconds moment{50};

// Values for a queue pair's timeout.
constexpr std::uint8_t patient = 20;
constexpr std::uint8_t impatient = 10;

Bytes random_bytes(std::size_t size, unsigned seed);
bool eventually(const std::function<bool()>& condition);

/// What one end must know of the other.
struct Card {
  ibv_gid gid;
  std::uint16_t lid;
  std::uint32_t number;
  std::uint64_t address;
  std::uint32_t key;
};

/// A queue pair with all that it needs, and a registered buffer of random bytes.
struct End {
  explicit End(int device_index);

  [[nodiscard]] Owned<ibv_mr> enrol(void* address, std::size_t bytes, int access = all_access) const;
  [[nodiscard]] Card card() const;
  void connect(const Card& other, std::uint8_t timeout = patient, std::uint8_t rnr_retry = 7);

  /// From or to the start of both buffers. Its id is its opcode.
  ibv_send_wr request(ibv_wr_opcode opcode, std::uint32_t bytes, unsigned flags = IBV_SEND_SIGNALED);
  int post(ibv_send_wr request) const;
  int post_receive(std::uint32_t bytes = buffer_bytes);
  /// Waits for it.
  [[nodiscard]] ibv_wc completion() const;
  /// Posts, and waits for the completion.
  [[nodiscard]] ibv_wc_status run(const ibv_send_wr& request) const;
  [[nodiscard]] bool stays_quiet() const;

  Bytes buffer;
  Owned<ibv_context> context;
  Owned<ibv_pd> domain;
  Owned<ibv_comp_channel> channel;
  Owned<ibv_cq> completions;
  Owned<ibv_mr> region;
  Owned<ibv_qp> queue_pair;
  std::uint8_t gid_index = 0;
  ibv_sge entry{};  ///< Of the latest request.
  Card far{};
};

/// One end on each of the first two devices.
class Verbs : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
  void connect(std::uint8_t timeout = patient, std::uint8_t rnr_retry = 7);

  std::unique_ptr<End> a;
  std::unique_ptr<End> b;
};

/// For what only the simulator can do, or is strict about.
class SimulatedVerbs : public Verbs {
 protected:
  void SetUp() override;
};

}  // namespace peerlane::sim::verbs
