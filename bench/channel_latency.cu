// 8 bytes one way over a device channel, against two bare spinning kernels: one process, one GPU.
// Two kernels of one thread each play ping-pong, and check every word. Exits with 1 if one was wrong.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <peerlane/device.cuh>
#include <peerlane/peerlane.hpp>
#include <random>
#include <vector>

namespace {

using peerlane::DeviceChannel;
using peerlane::HeldChannel;
using Word = unsigned long;

constexpr int repetitions = 15;
constexpr int skipped = 77;

// Offsets in each side's memory, a cache line apart.
constexpr Word inbox = 0, outbox = 128, flag = 256, side_bytes = 512;

struct Side {
  DeviceChannel channel;
  /// The same memory, for the bare kernels.
  char* near;
  char* far;
  bool serves;
  Word rounds;
  Word key;
  Word* verified;
};

__device__ volatile Word& word_at(char* memory, Word offset) {
  return *reinterpret_cast<volatile Word*>(memory + offset);
}

// Each way sends a word, and receives one in place of the last.

struct BareWord {
  const Side& side;
  __device__ bool send(Word word) const {
    word_at(side.far, inbox) = word;
    return true;
  }
  __device__ bool receive(Word, Word& word) const {
    const Word last = word;
    while ((word = word_at(side.near, inbox)) == last) continue;
    return true;
  }
};

struct BareFlag {
  const Side& side;
  __device__ bool send(Word word) const {
    word_at(side.far, inbox) = word;
    peerlane::detail::add(reinterpret_cast<Word*>(side.far + flag), 1);
    return true;
  }
  __device__ bool receive(Word number, Word& word) const {
    while (peerlane::detail::load(reinterpret_cast<Word*>(side.near + flag)) < number) continue;
    word = word_at(side.near, inbox);
    return true;
  }
};

template <class Handle>
struct ChannelWord {
  const Side& side;
  const Handle channel{side.channel};
  __device__ bool send(Word word) const { return put_word(channel, inbox, word); }
  __device__ bool receive(Word, Word& word) const { return wait_word(channel, inbox, word); }
};

template <class Handle>
struct ChannelSignal {
  const Side& side;
  const Handle channel{side.channel};
  __device__ bool send(Word word) const {
    *reinterpret_cast<Word*>(side.near + outbox) = word;
    return put(channel, inbox, outbox, sizeof word) && signal(channel);
  }
  __device__ bool receive(Word number, Word& word) const {
    if (!wait(channel, number)) return false;
    word = word_at(side.near, inbox);
    return true;
  }
};

template <class Way>
__global__ void play(const Side side) {
  const Way way{side};
  Word word = 0;
  Word verified = 0;
  for (Word number = 1; number <= side.rounds; ++number) {
    const Word expected = number * (side.key | 1);  // Never the same twice, nor 0.
    if (side.serves && !way.send(expected)) break;
    if (!way.receive(number, word)) break;
    if (!side.serves && !way.send(word)) break;
    verified += word == expected ? 1 : 0;
  }
  *side.verified = verified;
}

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

/// What all rows share.
struct Court {
  Court() {
    for (cudaStream_t& stream : streams) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMallocHost(&verified, 2 * sizeof(Word)));
  }

  std::array<peerlane::Context, 2> contexts;
  std::array<peerlane::Peer, 2> peers{contexts[0].connect(contexts[1].address()), contexts[1].accept()};
  /// Latency depends on which part of the cache holds a word, so every row plays on the same memory.
  std::array<peerlane::Region, 2> memory{allocate(contexts[0]), allocate(contexts[1])};
  std::array<cudaStream_t, 2> streams{};
  Word* verified = nullptr;
  /// Kept, so that no memory is freed during a later run.
  std::vector<peerlane::Channel> closed;
  std::mt19937_64 random{std::random_device{}()};

 private:
  static peerlane::Region allocate(peerlane::Context& context) {
    return context.allocate({side_bytes}, peerlane::DType::uint8, peerlane::Device::cuda());
  }
};

struct Row {
  const char* name;
  void (*kernel)(Side);
  bool proxy = false;
  std::vector<double> microseconds{};
};

/// From the launches until both kernels have ended, for each one-way trip.
double measure(Court& court, const Row& row) {
  const Word rounds = row.proxy ? 1'000 : 50'000;
  const Word key = court.random();
  const auto memory = [&](int i) { return static_cast<char*>(court.memory[i].tensor().data); };
  for (const int i : {0, 1}) check(cudaMemset(memory(i), 0, side_bytes));
  check(cudaDeviceSynchronize());
  const auto end = [&](int i) { return court.peers[i].channel(court.memory[i], {.proxy = row.proxy}); };
  std::array channels{end(0), end(1)};
  const auto side = [&](int i) {
    return Side{channels[i].device_handle(), memory(i), memory(1 - i), i == 0, rounds, key,
                court.verified + i};
  };
  const std::array sides{side(0), side(1)};
  court.verified[0] = court.verified[1] = 0;

  const auto start = std::chrono::steady_clock::now();
  for (const int i : {0, 1}) row.kernel<<<1, 1, 0, court.streams[i]>>>(sides[i]);
  check(cudaGetLastError());
  for (const cudaStream_t stream : court.streams) check(cudaStreamSynchronize(stream));
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;

  for (const int i : {0, 1}) {
    if (channels[i].error()) std::rethrow_exception(channels[i].error());
    if (court.verified[i] != rounds) throw std::runtime_error(std::string(row.name) + ": a word was wrong");
    channels[i].close();
    court.closed.push_back(std::move(channels[i]));
  }
  return taken.count() / (2.0 * rounds);
}

}  // namespace

int main() try {
  if (peerlane::gpu_count() == 0) {
    std::puts("This benchmark needs a GPU, and there is none.");
    return skipped;
  }
  std::vector<Row> rows{
      {"bare: store and spin", play<BareWord>},
      {"put_word, held", play<ChannelWord<HeldChannel>>},
      {"put_word", play<ChannelWord<DeviceChannel>>},
      {"bare: store, release, spin, load", play<BareFlag>},
      {"put and signal, held", play<ChannelSignal<HeldChannel>>},
      {"put and signal", play<ChannelSignal<DeviceChannel>>},
      {"put_word, proxy", play<ChannelWord<DeviceChannel>>, true},
      {"put and signal, proxy", play<ChannelSignal<DeviceChannel>>, true},
  };
  Court court;
  // Loading a kernel can wait for one that spins, so each runs alone first, for no rounds.
  for (const Row& row : rows) row.kernel<<<1, 1>>>(Side{.verified = court.verified});
  check(cudaDeviceSynchronize());

  for (int repetition = 0; repetition <= repetitions; ++repetition) {
    for (Row& row : rows) {
      const double microseconds = measure(court, row);
      if (repetition > 0) row.microseconds.push_back(microseconds);
    }
  }

  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0));
  std::printf("8 B one way on one %s, one process; microseconds, of %d runs\n\n", gpu.name, repetitions);
  std::printf("%-34s %8s %8s %8s %8s\n", "", "median", "least", "most", "ratio");
  for (Row& row : rows) {
    std::sort(row.microseconds.begin(), row.microseconds.end());
    const double median = row.microseconds[repetitions / 2];
    std::printf("%-34s %8.3f %8.3f %8.3f %8.2f\n", row.name, median, row.microseconds.front(),
                row.microseconds.back(), median / rows[0].microseconds[repetitions / 2]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
