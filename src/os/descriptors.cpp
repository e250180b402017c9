#include "os/descriptors.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>

namespace peerlane::os {
namespace {

constexpr rlim_t spare = 64;

}  // namespace

std::size_t descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

Fd spare_descriptor() { return Fd(::eventfd(0, EFD_CLOEXEC)); }

std::size_t raise_descriptor_limit_in_time() {
  // Well ahead of need, since the limit also bounds what all of a user's processes have in flight on sockets.
  constexpr rlim_t headroom = 4;
  // Not straight to a hard limit that may be a billion: some programs loop over every possible descriptor.
  constexpr rlim_t ample = 1 << 16;

  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return 0;
  // A new descriptor gets the lowest free number.
  const Fd probe = spare_descriptor();
  const rlim_t used = probe ? static_cast<rlim_t>(probe.get()) : limit.rlim_cur;
  const rlim_t needed = used + spare;
  if (needed * headroom > limit.rlim_cur && limit.rlim_cur < limit.rlim_max) {
    const rlimit raised{std::min(limit.rlim_max, std::max(ample, 2 * headroom * needed)), limit.rlim_max};
    if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  }
  return limit.rlim_cur - used;
}

bool has_descriptor_room() { return raise_descriptor_limit_in_time() >= spare; }

}  // namespace peerlane::os
