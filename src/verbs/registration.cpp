#include "verbs/registration.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <system_error>

#include "peerlane/error.hpp"
#include "verbs/library.hpp"

namespace peerlane::verbs {
namespace {

int flags_for(Access access) {
  switch (access) {
    case Access::near_read:
      return 0;
    case Access::near_write:
      return IBV_ACCESS_LOCAL_WRITE;
    case Access::far_read:
      return IBV_ACCESS_REMOTE_READ;
    case Access::far_write:
      return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  }
  return 0;
}

std::string memlock_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : fmt::format("{} bytes", limit.rlim_cur);
}

}  // namespace

Registration::Registration(ibv_pd* domain, std::uint64_t address, std::uint64_t size, Access access,
                           const os::Fd* dma_buf) {
  ibv_mr* made =
      dma_buf != nullptr
          ? library().ibv_reg_dmabuf_mr(domain, 0, size, address, dma_buf->get(), flags_for(access))
          : library().ibv_reg_mr(domain, reinterpret_cast<void*>(address), size, flags_for(access));
  if (made == nullptr) throw std::system_error(errno, std::generic_category());
  region_.reset(made);
  key_ = {address, size, made->lkey, made->rkey};
}

Registration Registration::of_host(ibv_pd* domain, std::uint64_t address, std::uint64_t size, Access access) {
  try {
    return {domain, address, size, access};
  } catch (const std::system_error& error) {
    if (error.code().value() != ENOMEM && error.code().value() != EPERM)
      throw Error(fmt::format("the NIC cannot register {} bytes: {}", size, error.what()));
    throw Error(fmt::format(
        "the NIC cannot lock {} more bytes of memory, and the memlock limit is {}; raise it with `ulimit -l "
        "unlimited`, or `--ulimit memlock=-1` for a container",
        size, memlock_limit()));
  }
}

Key RegistrationCache::find_or(Owner owner, std::uint64_t address, std::uint64_t size, Access access,
                               const std::function<Registration()>& make) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[owner][{address, size, access}];
  lock.unlock();
  const std::lock_guard making(entry.making);
  if (!entry.registration) entry.registration = make();
  return entry.registration->key();
}

void RegistrationCache::forget(Owner owner) {
  decltype(entries_)::node_type released_after_unlocking;
  const std::lock_guard lock(mutex_);
  released_after_unlocking = entries_.extract(owner);
}

}  // namespace peerlane::verbs
