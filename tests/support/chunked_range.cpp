#include "support/chunked_range.hpp"

#include <array>
#include <utility>

#include "sim/hooks.hpp"
#include "support/gpu_calls.hpp"

namespace peerlane::test::gpu {
namespace {

constexpr std::uint64_t zero = 0;

struct Location {
  int type = 1;  // A device.
  int id = Select::current();
};

struct Properties {
  int type = 1;  // Pinned.
  ChunkedRange::Sharing sharing{};
  Location location{};
  std::array<std::uint64_t, 2> unused{};
};

struct Access {
  Location location{};
  int flags = 3;  // Read and write.
};

int try_create(std::uint64_t& handle, ChunkedRange::Sharing sharing) {
  const InContext current;
  if (sharing == ChunkedRange::Sharing::fabric && sim::present()) sim::set_fabric(true);
  const Properties properties{.sharing = sharing};
  return try_call("cuMemCreate", &handle, ChunkedRange::chunk_bytes, &properties, zero);
}

}  // namespace

ChunkedRange::ChunkedRange(std::int64_t chunks, Sharing sharing) : handles_(chunks), sharing_(sharing) {
  call_in_context("cuMemAddressReserve", &data_, size(), zero, zero, zero);
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) map(chunk);
}

ChunkedRange::~ChunkedRange() {
  const Select select(gpu_);
  for (std::int64_t chunk = 0; chunk < std::ssize(handles_); ++chunk) unmap(chunk);
  call_in_context("cuMemAddressFree", data_, size());
}

void ChunkedRange::unmap(std::int64_t chunk) {
  const std::optional<std::uint64_t> handle = std::exchange(handles_.at(chunk), std::nullopt);
  if (!handle) return;
  const Select select(gpu_);
  call_in_context("cuMemUnmap", data_ + chunk * chunk_bytes, chunk_bytes);
  call_in_context("cuMemRelease", *handle);
}

void ChunkedRange::replace(std::int64_t chunk) {
  unmap(chunk);
  map(chunk);
}

void ChunkedRange::map(std::int64_t chunk) {
  const Select select(gpu_);
  std::uint64_t handle = 0;
  if (const int result = try_create(handle, sharing_); result != 0)
    throw std::runtime_error("cuMemCreate failed with CUDA error " + std::to_string(result));
  std::uint8_t* const at = data_ + chunk * chunk_bytes;
  const Access access;
  call_in_context("cuMemMap", at, chunk_bytes, zero, handle, zero);
  call_in_context("cuMemSetAccess", at, chunk_bytes, &access, std::size_t{1});
  handles_.at(chunk) = handle;
}

std::optional<std::string> fabric_missing() {
  std::uint64_t handle = 0;
  if (const int result = try_create(handle, ChunkedRange::Sharing::fabric); result != 0) {
    return "a trial allocation with a fabric handle failed with CUDA error " + std::to_string(result) +
           "; it needs an IMEX channel";
  }
  call_in_context("cuMemRelease", handle);
  return std::nullopt;
}

}  // namespace peerlane::test::gpu
