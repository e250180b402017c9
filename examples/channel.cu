// Two processes each launch one kernel. The client's sends a vector again and again, and the server's doubles
// it and sends it back. With --proxy, host threads make the copies, as they would between two machines.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <iostream>
#include <peerlane/device.cuh>
#include <peerlane/peerlane.hpp>
#include <string>
#include <vector>

namespace {

namespace block = peerlane::block;

constexpr int numbers = 4096, rounds = 10, threads = 256;
constexpr unsigned long bytes = numbers * sizeof(int);
constexpr int skipped = 77;

__global__ void client(peerlane::DeviceChannel channel) {
  int* vector = reinterpret_cast<int*>(channel.near);
  for (int i = threadIdx.x; i < numbers; i += blockDim.x) vector[i] = i;
  for (int round = 1; round <= rounds; ++round) {
    if (!block::put(channel, 0, 0, bytes) || !block::signal(channel) || !block::wait(channel, round)) return;
  }
}

__global__ void server(peerlane::DeviceChannel channel) {
  int* vector = reinterpret_cast<int*>(channel.near);
  // The wait gives up when the client closes its end, or dies.
  for (int round = 1; block::wait(channel, round); ++round) {
    for (int i = threadIdx.x; i < numbers; i += blockDim.x) vector[i] *= 2;
    if (!block::put(channel, 0, 0, bytes) || !block::signal(channel)) return;
  }
}

void run(void (*kernel)(peerlane::DeviceChannel), const peerlane::Channel& channel) {
  kernel<<<1, threads>>>(channel.device_handle(std::chrono::seconds(60)));
  cudaError_t result = cudaGetLastError();
  if (result == cudaSuccess) result = cudaStreamSynchronize(nullptr);
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

peerlane::Region make_vector(peerlane::Context& context) {
  return context.allocate({numbers}, peerlane::DType::int32, peerlane::Device::cuda());
}

void be_server(int to_client, bool proxy) {
  peerlane::Context context;
  dprintf(to_client, "%s\n", context.address().c_str());  // Pass it on through anything private.
  run(server, context.accept(std::chrono::seconds(60)).channel(make_vector(context), {.proxy = proxy}));
}

bool be_client(const std::string& address, bool proxy) {
  peerlane::Context context;
  const peerlane::Region vector = make_vector(context);
  const peerlane::Channel channel = context.connect(address).channel(vector, {.proxy = proxy});
  run(client, channel);
  if (channel.error()) std::rethrow_exception(channel.error());

  std::vector<int> result(numbers);
  vector.read(std::as_writable_bytes(std::span(result)));
  bool right = true;
  for (int i = 0; i < numbers; ++i) right = right && result[i] == i << rounds;
  std::cout << rounds << " round trips (" << channel.route().method << ") gave the "
            << (right ? "right" : "WRONG") << " result\n";
  return right;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool proxy = argc == 2 && argv[1] == std::string("--proxy");
  if (argc > 1 && !proxy) throw std::invalid_argument("usage: channel [--proxy]");

  // The fork comes first, since CUDA does not survive one.
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::runtime_error("cannot start a second process");
  if (peerlane::gpu_count() == 0) {
    if (child != 0) std::cout << "This example needs a GPU, and there is none.\n";
    return skipped;
  }

  if (child == 0) {
    dup2(ends[0], STDIN_FILENO);
    close(ends[1]);
    std::string address;
    return std::getline(std::cin, address) && be_client(address, proxy) ? 0 : 1;
  }
  be_server(ends[1], proxy);
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
