// The copy engine. A call waits only where the real one promises to, whatever its name suggests.

#include <algorithm>
#include <cstring>
#include <vector>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

/// So much of a pageable source can still be on its way when the call returns.
constexpr std::size_t staging_bytes = std::size_t{64} << 10;

enum class Mode { synchronous, asynchronous };
enum class Place { pageable, pinned, device };

struct Operand {
  Address address;
  Place place;
  const Gpu* by = nullptr;  ///< Whose engine touches it.

  Operand operator+(std::size_t offset) const { return {address + offset, place, by}; }
};

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// Where `gpu` has no access, the driver turns to the memory's own GPU. It finds that by itself only for
/// cuMemAlloc memory; cuMemcpyPeer is told the `owner`.
Operand operand(const Gpu& gpu, Address address, std::size_t bytes, Access access,
                const Gpu* owner = nullptr) {
  require(address != 0);
  if (machine().memory.find(address) == nullptr) {
    require(!machine().memory.is_device_address(address));
    return {address, Place::pageable, &gpu};
  }
  const auto ranges = machine().memory.covering({address, bytes});
  require(!ranges.empty());
  if (ranges.front()->origin == Origin::allocated) owner = &machine().gpu(ranges.front()->gpu);
  for (const Gpu* by : {&gpu, owner}) {
    const auto allowed = [&](const Range* range) { return by->may_access(*range, access); };
    if (by != nullptr && std::ranges::all_of(ranges, allowed))
      return {address, ranges.front()->on_host() ? Place::pinned : Place::device, by};
  }
  throw Failure{CUDA_ERROR_INVALID_VALUE};
}

/// Calls `visit(data, offset, size, corrupts)` for each stretch of the operand. Addresses are translated as
/// the work runs, so memory that went away since the call faults.
template <class Visit>
void for_each_stretch(Operand operand, std::size_t bytes, Access access, Visit visit) {
  for (std::size_t offset = 0; offset < bytes;) {
    const Address address = operand.address + offset;
    const Reach reach = operand.place == Place::pageable
                            ? Reach{{{address, bytes}, reinterpret_cast<std::byte*>(address), nullptr}}
                            : operand.by->translate(address, 1, access);
    const std::size_t size = std::min<std::size_t>(bytes - offset, reach.end() - address);
    visit(reach.at(address), offset, size, reach.corrupts);
    operand.by->count(Mover::engine, access, reach.place, size);
    offset += size;
  }
}

void move_bytes(Operand dst, Operand src, std::size_t bytes) {
  for_each_stretch(
      dst, bytes, Access::write, [&](std::byte* to, std::size_t offset, std::size_t size, bool bad_write) {
        for_each_stretch(src + offset, size, Access::read,
                         [&](const std::byte* from, std::size_t at, std::size_t part, bool bad_read) {
                           std::memmove(to + at, from, part);
                           if (bad_read) corrupt(to + at, part, Access::read);
                         });
        if (bad_write) corrupt(to, size, Access::write);
      });
}

Marker enqueue_copy(Stream& stream, Operand dst, Operand src, std::size_t bytes) {
  return stream.enqueue([dst, src, bytes] { move_bytes(dst, src, bytes); });
}

// Returns once the source is free for reuse, which is before the last bytes have landed.
void upload_staged(Stream& stream, Operand dst, Operand src, std::size_t bytes, Mode mode) {
  const std::size_t head = bytes - std::min(bytes, staging_bytes);
  if (head > 0 || mode == Mode::synchronous) wait_for({enqueue_copy(stream, dst, src, head)});
  const auto* source = reinterpret_cast<const std::byte*>(src.address);
  stream.enqueue([to = dst + head, staged = std::vector(source + head, source + bytes)] {
    move_bytes(to, {address_of(staged.data()), Place::pageable, to.by}, staged.size());
  });
}

enum class Direction { any, to_device, from_device, within_device };

/// The GPUs that cuMemcpyPeer names.
struct Owners {
  const Gpu* dst = nullptr;
  const Gpu* src = nullptr;
};

void copy(Address to, Address from, std::size_t bytes, Direction direction, Mode mode,
          CUstream handle = nullptr, Owners owners = {}) {
  const auto stream = machine().stream(handle);
  if (bytes == 0) return;
  const Operand dst = operand(stream->gpu(), to, bytes, Access::write, owners.dst);
  const Operand src = operand(stream->gpu(), from, bytes, Access::read, owners.src);
  // Pinned memory has a device address too, so it may stand on either side.
  if (direction == Direction::to_device) require(dst.place != Place::pageable && src.place != Place::device);
  if (direction == Direction::from_device)
    require(dst.place != Place::device && src.place != Place::pageable);
  if (direction == Direction::within_device)
    require(dst.place != Place::pageable && src.place != Place::pageable);
  ++machine().counters.engine_copies;
  if (dst.by != &stream->gpu() || src.by != &stream->gpu()) machine().traffic.staged_by_driver += bytes;

  if (Capture::of(*stream)) {
    enqueue_copy(*stream, dst, src, bytes);  // Even pageable memory is read only at each replay.
    return;
  }
  if (src.place == Place::pageable && dst.place == Place::device)
    return upload_staged(*stream, dst, src, bytes, mode);
  const Marker done = enqueue_copy(*stream, dst, src, bytes);
  const bool pageable = dst.place == Place::pageable || src.place == Place::pageable;
  const bool on_host = dst.place != Place::device || src.place != Place::device;
  if (pageable || (on_host && mode == Mode::synchronous)) wait_for({done});
}

void fill(Address address, unsigned char value, std::size_t bytes, Mode mode, CUstream handle = nullptr) {
  const auto stream = machine().stream(handle);
  if (bytes == 0) return;
  const Operand dst = operand(stream->gpu(), address, bytes, Access::write);
  require(dst.place != Place::pageable && dst.by == &stream->gpu());
  const Marker done = stream->enqueue([dst, value, bytes] {
    for_each_stretch(dst, bytes, Access::write,
                     [&](std::byte* data, std::size_t /*offset*/, std::size_t size, bool corrupts) {
                       std::memset(data, value, size);
                       if (corrupts) corrupt(data, size, Access::write);
                     });
  });
  if (dst.place == Place::pinned && mode == Mode::synchronous) wait_for({done});
}

}  // namespace

extern "C" {

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, std::size_t bytes) {
  return call(__func__, Needs::context, [&] { copy(dst, src, bytes, Direction::any, Mode::synchronous); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void* src, std::size_t bytes) {
  return call(__func__, Needs::context,
              [&] { copy(dst, address_of(src), bytes, Direction::to_device, Mode::synchronous); });
}

CUresult cuMemcpyDtoH_v2(void* dst, CUdeviceptr src, std::size_t bytes) {
  return call(__func__, Needs::context,
              [&] { copy(address_of(dst), src, bytes, Direction::from_device, Mode::synchronous); });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context,
              [&] { copy(dst, src, bytes, Direction::any, Mode::asynchronous, stream); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void* src, std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context,
              [&] { copy(dst, address_of(src), bytes, Direction::to_device, Mode::asynchronous, stream); });
}

CUresult cuMemcpyDtoHAsync_v2(void* dst, CUdeviceptr src, std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context,
              [&] { copy(address_of(dst), src, bytes, Direction::from_device, Mode::asynchronous, stream); });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context,
              [&] { copy(dst, src, bytes, Direction::within_device, Mode::asynchronous, stream); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dst_context, CUdeviceptr src, CUcontext src_context,
                           std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context, [&] {
    const Owners owners{&gpu_of(dst_context), &gpu_of(src_context)};
    require(owners.dst->retains > 0 && owners.src->retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    copy(dst, src, bytes, Direction::within_device, Mode::asynchronous, stream, owners);
  });
}

CUresult cuMemsetD8_v2(CUdeviceptr dst, unsigned char value, std::size_t bytes) {
  return call(__func__, Needs::context, [&] { fill(dst, value, bytes, Mode::synchronous); });
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, std::size_t bytes, CUstream stream) {
  return call(__func__, Needs::context, [&] { fill(dst, value, bytes, Mode::asynchronous, stream); });
}

}  // extern "C"
