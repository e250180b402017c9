#include "nccl/end.hpp"

#include <fmt/core.h>

#include "nccl/results.hpp"
#include "support/gpu.hpp"

namespace peerlane::test {
namespace {

constexpr std::int64_t buffer_bytes = End::steps * End::step_bytes;

std::int64_t offset_of(std::int64_t message) { return message % End::steps * End::step_bytes; }

std::shared_ptr<void> allocate(bool is_on_gpu) {
  return is_on_gpu ? gpu::allocate(buffer_bytes)
                   : std::shared_ptr<void>(std::calloc(buffer_bytes, 1), std::free);
}

}  // namespace

End::End(const abi::ConnectionCalls& calls, void* connection, bool sends, int memory_type)
    : calls_(calls),
      connection_(connection),
      sends_(sends),
      is_on_gpu_(memory_type == abi::cuda_pointers),
      buffer_(allocate(is_on_gpu_)) {
  register_as(memory_type);
}

void End::register_as(int memory_type) {
  check(calls_.register_memory(connection_, buffer_.get(), buffer_bytes, memory_type, &registration_));
}

void* End::start(std::int64_t offset, std::int64_t bytes) {
  // As NCCL leaves it for its low-latency protocols.
  void* request = reinterpret_cast<void*>(1);
  void* data = at(offset);
  std::size_t size = bytes;
  int tag = 3;
  check(sends_ ? calls_.isend(connection_, data, size, tag, registration_, nullptr, &request)
               : calls_.irecv(connection_, 1, &data, &size, &tag, &registration_, nullptr, &request));
  return request;
}

bool End::try_to_post(std::int64_t bytes) {
  if (sends_ && std::exchange(filled_, posted_ + 1) == posted_ && bytes > 0) {
    const Bytes message = random_bytes(bytes, posted_);
    is_on_gpu_ ? gpu::copy(at(offset_of(posted_)), message.data(), bytes)
               : void(std::ranges::copy(message, at(offset_of(posted_))));
  }
  void* request = start(offset_of(posted_), bytes);
  if (request == nullptr) return false;
  requests_.push_back(request);
  ++posted_;
  return true;
}

void End::post(std::int64_t bytes) {
  repeat_until([&] { return try_to_post(bytes); });
}

void End::post_at(std::int64_t offset, std::int64_t bytes) { start(offset, bytes); }

std::optional<std::int64_t> End::try_to_finish() {
  int done = -1;
  int bytes = -1;
  check(calls_.test(requests_.at(0), &done, &bytes));
  if (done == 0) return std::nullopt;
  if (!sends_) check_received(bytes);
  requests_.pop_front();
  return bytes;
}

std::int64_t End::finish() {
  std::optional<std::int64_t> bytes;
  repeat_until([&] { return (bytes = try_to_finish()).has_value(); });
  return *bytes;
}

void End::put_latest_first() { std::ranges::rotate(requests_, requests_.end() - 1); }

void End::check_received(std::int64_t bytes) {
  const std::int64_t message = posted_ - std::ssize(requests_);
  if (is_on_gpu_ && bytes > 0) {
    void* data = at(offset_of(message));
    int size = static_cast<int>(bytes);
    void* flush = this;
    check(calls_.iflush(connection_, 1, &data, &size, &registration_, &flush));
    repeat_until([&] {
      int done = 1;
      if (flush != nullptr) check(calls_.test(flush, &done, nullptr));
      return done != 0;
    });
  }
  if (const auto same = same_bytes(read(offset_of(message), bytes), random_bytes(bytes, message)); !same)
    throw std::runtime_error(fmt::format("message {}: {}", message, same.message()));
}

void End::stream(const Sizes& sizes) {
  std::size_t begun = 0;
  for (const std::int64_t expected : sizes) {
    std::optional<std::int64_t> bytes;
    repeat_until([&] {
      while (begun < sizes.size() && requests_.size() < steps &&
             try_to_post(sends_ ? sizes[begun] : step_bytes))
        ++begun;
      return !requests_.empty() && (bytes = try_to_finish()).has_value();
    });
    if (bytes != expected) throw std::runtime_error(fmt::format("{} bytes came as {}", expected, *bytes));
  }
}

Bytes End::read(std::int64_t offset, std::int64_t bytes) const {
  if (!is_on_gpu_ || bytes == 0) return {at(offset), at(offset + bytes)};
  Bytes copy(bytes);
  gpu::copy(copy.data(), at(offset), bytes);
  return copy;
}

Bytes End::contents() const { return read(0, buffer_bytes); }

void End::close() {
  if (connection_ == nullptr) return;
  check(calls_.deregister_memory(connection_, registration_));
  check((sends_ ? calls_.close_sender : calls_.close_receiver)(std::exchange(connection_, nullptr)));
}

}  // namespace peerlane::test
