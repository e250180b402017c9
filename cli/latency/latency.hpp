#pragma once

// Times a message that goes back and forth.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/samples.hpp"
#include "peerlane/device.hpp"
#include "peerlane/lane.hpp"

namespace peerlane::cli {

struct PingPong {
  std::uint64_t bytes = 0;
  int repeat = 0;
  std::optional<Lane> lane{};
};

/// One-way times: half of each round trip.
struct LatencyFigure {
  std::string name;
  Samples peerlane{};
  /// The same exchange without the library, if there is one.
  std::optional<Samples> bare{};
};

struct LatencyResult {
  std::string arrangement;
  std::string hardware;
  std::uint64_t bytes = 0;
  Route route{};
  std::vector<LatencyFigure> figures{};
};

/// In host memory, between this process and a second one. These two throw `Error` if a byte is wrong.
LatencyResult measure_host_latency(const PingPong& ping_pong);

/// In GPU memory, between two contexts of this process that have a stream each.
LatencyResult measure_stream_latency(const PingPong& ping_pong, int gpu);

/// Is the second process of one `measure_host_latency`. Prints its address.
void echo_messages();

void print_table(const LatencyResult& result);
void print_json(const LatencyResult& result);

}  // namespace peerlane::cli
