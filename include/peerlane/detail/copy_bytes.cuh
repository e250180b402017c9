#pragma once

#include "peerlane/detail/primitives.cuh"

namespace peerlane {
namespace detail {

/// One of `size` threads that copy together.
struct Member {
  unsigned long rank;
  unsigned long size;
};

struct alignas(16) TwoWords {
  unsigned long low;
  unsigned long high;
};

template <class Unit>
PEERLANE_DEVICE void copy_units(char* dst, const char* src, unsigned long count, Member member) {
  Unit* to = reinterpret_cast<Unit*>(dst);
  const Unit* from = reinterpret_cast<const Unit*>(src);
  const unsigned long step = member.size;
  unsigned long i = member.rank;
  // Four loads are in flight before the first is waited for.
  PEERLANE_DEVICE_ROLLED
  for (; i + 3 * step < count; i += 4 * step) {
    const Unit a = from[i], b = from[i + step], c = from[i + 2 * step], d = from[i + 3 * step];
    to[i] = a;
    to[i + step] = b;
    to[i + 2 * step] = c;
    to[i + 3 * step] = d;
  }
  PEERLANE_DEVICE_ROLLED
  for (; i < count; i += step) to[i] = from[i];
}

/// Copies the aligned middle in units, if the two sides allow that and it has any, and the edges in bytes.
template <class Unit>
PEERLANE_DEVICE bool try_copy_as(char* dst, const char* src, unsigned long bytes, Member member) {
  const unsigned long to = reinterpret_cast<unsigned long>(dst);
  const unsigned long head = (0 - to) % sizeof(Unit);
  if ((to ^ reinterpret_cast<unsigned long>(src)) % sizeof(Unit) != 0 || bytes < head + sizeof(Unit))
    return false;
  const unsigned long units = (bytes - head) / sizeof(Unit);
  copy_units<Unit>(dst + head, src + head, units, member);
  const unsigned long middle = units * sizeof(Unit);
  PEERLANE_DEVICE_ROLLED
  for (unsigned long i = member.rank; i < bytes - middle; i += member.size) {
    const unsigned long at = i < head ? i : i + middle;
    dst[at] = src[at];
  }
  return true;
}

PEERLANE_DEVICE void copy_bytes(char* dst, const char* src, unsigned long bytes, Member member) {
  compiler_barrier();
  if (!try_copy_as<TwoWords>(dst, src, bytes, member) &&
      !try_copy_as<unsigned long>(dst, src, bytes, member) &&
      !try_copy_as<unsigned>(dst, src, bytes, member)) {
    copy_units<char>(dst, src, bytes, member);
  }
  compiler_barrier();
}

}  // namespace detail
}  // namespace peerlane
