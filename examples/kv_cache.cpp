// A prefill process shares three blocks of its KV cache. A decode process, which holds a quarter of the
// heads, fetches its part of them into blocks of its own. Runs on a GPU if there is one.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <peerlane/peerlane.hpp>
#include <string>
#include <vector>

namespace {

constexpr int layers = 32, blocks = 12, block_tokens = 16, heads = 8, head_size = 128;
constexpr int block_axis = 2, head_axis = 4;  // Of [layer, K or V, block, token, head, element].
constexpr std::array<std::int64_t, 3> prefill_blocks{7, 3, 9}, decode_blocks{0, 1, 2};
constexpr int first_decode_head = 2, decode_heads = 2;

/// Stands for a model: the bits of one number in the prefill cache.
std::uint16_t computed(std::uint64_t layer, std::uint64_t index) {
  return ((layer << 32) + index) * 0x9e3779b97f4a7c15 >> 48;
}

/// One allocation a layer, as in an engine. A `Tensor` can just as well describe memory from `cudaMalloc`.
std::vector<peerlane::Tensor> make_layers(peerlane::Context& context, int heads_held) {
  const auto device = peerlane::gpu_count() > 0 ? peerlane::Device::cuda() : peerlane::Device::cpu();
  const peerlane::Shape shape{2, blocks, block_tokens, heads_held, head_size};
  std::vector<peerlane::Tensor> tensors(layers);
  for (auto& tensor : tensors) tensor = context.allocate(shape, peerlane::DType::bfloat16, device).tensor();
  return tensors;
}

void run_model(const std::vector<peerlane::Tensor>& tensors) {
  std::vector<std::uint16_t> numbers(std::size_t{2} * blocks * block_tokens * heads * head_size);
  for (int layer = 0; layer < layers; ++layer) {
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = computed(layer, i);
    const peerlane::Tensor& tensor = tensors[layer];
    peerlane::copy(tensor, {.data = numbers.data(), .shape = tensor.shape, .dtype = tensor.dtype});
  }
}

bool holds_what_was_computed(const peerlane::View& request) {
  std::vector<std::uint16_t> numbers(request.nbytes() / sizeof(std::uint16_t));
  request.read(std::as_writable_bytes(std::span(numbers)));
  auto number = numbers.begin();
  for (int layer = 0; layer < layers; ++layer) {
    for (int kv = 0; kv < 2; ++kv) {
      for (const std::int64_t block : prefill_blocks) {
        for (int token = 0; token < block_tokens; ++token) {
          const std::int64_t head =
              ((kv * blocks + block) * block_tokens + token) * heads + first_decode_head;
          for (int i = 0; i < decode_heads * head_size; ++i) {
            if (*number++ != computed(layer, head * head_size + i)) return false;
          }
        }
      }
    }
  }
  return true;
}

bool prefill(int to_decode) {
  peerlane::Context context;
  const std::vector<peerlane::Tensor> tensors = make_layers(context, heads);
  run_model(tensors);

  const peerlane::Region cache = context.register_memory(tensors);
  const std::string token = cache.take(block_axis, prefill_blocks).share();
  dprintf(to_decode, "%s\n", token.c_str());  // Pass it on through anything private.

  const auto event = context.next_event(std::chrono::seconds(60));
  context.revoke(token);  // From here on, no peer touches those blocks.
  return event && event->kind == peerlane::Event::Kind::notice && event->data == "req-42";
}

bool decode(const std::string& token) {
  peerlane::Context context;
  const peerlane::Region cache = context.register_memory(make_layers(context, decode_heads));
  const peerlane::View request = cache.take(block_axis, decode_blocks);

  const peerlane::View far = context.open(token);
  const peerlane::View wanted = far.slice(head_axis, first_decode_head, first_decode_head + decode_heads);
  const peerlane::Transfer transfer = context.copy(request, wanted, {.notice = "req-42"});
  transfer.wait();

  const bool right = holds_what_was_computed(request);
  std::cout << transfer.nbytes() << " bytes reached " << to_string(cache.device()) << " by "
            << to_string(transfer.lane()) << (right ? ", and are right\n" : ", and are WRONG\n");
  return right;
}

}  // namespace

int main() try {
  // The fork comes first, since CUDA does not survive one.
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::runtime_error("cannot start a second process");

  if (child == 0) {
    dup2(ends[0], STDIN_FILENO);
    close(ends[1]);
    std::string token;
    return std::getline(std::cin, token) && decode(token) ? 0 : 1;
  }
  int status = 1;
  return prefill(ends[1]) && waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
