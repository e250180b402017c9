#pragma once

// Which GPU has moved how many bytes, to and from whose memory.

#include <array>
#include <cstdint>

namespace peerlane::sim {

constexpr int max_gpus = 8;

// Memory is named by its GPU's index in the machine, or by one of these.
constexpr int host_memory = max_gpus;
constexpr int other_machine = max_gpus + 1;

enum class Mover { kernel, engine };

/// Of one process, counted as the work runs. A kernel's reads include its program and its index lists.
struct Traffic {
  /// By the index of the GPU that did the work, and then by memory.
  using Table = std::array<std::array<std::uint64_t, other_machine + 1>, max_gpus>;

  Table kernel_read{};
  Table kernel_written{};
  Table engine_read{};
  Table engine_written{};
  /// Bytes of cuMemcpy calls on memory that the stream's GPU had no access to. The driver takes those through
  /// the host unasked, so they count as each GPU's use of its own memory, and no fault of the pair shows.
  std::uint64_t staged_by_driver = 0;

  [[nodiscard]] std::uint64_t read(int gpu, int memory) const {
    return kernel_read.at(gpu).at(memory) + engine_read.at(gpu).at(memory);
  }
  [[nodiscard]] std::uint64_t written(int gpu, int memory) const {
    return kernel_written.at(gpu).at(memory) + engine_written.at(gpu).at(memory);
  }
  /// What crossed straight from one GPU's memory to another's, pulled or pushed.
  [[nodiscard]] std::uint64_t direct(int from, int to) const { return read(to, from) + written(from, to); }
};

}  // namespace peerlane::sim
