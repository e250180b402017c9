// Protection domains and registration.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/nic.hpp"

using namespace peerlane::sim::verbs;

namespace {

/// Null unless the simulated driver is loaded already. That is never unloaded.
template <class Function>
Function* from_driver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return nullptr;
  void* function = dlsym(driver, name);
  dlclose(driver);
  return reinterpret_cast<Function*>(function);
}

std::uint64_t page_size() { return sysconf(_SC_PAGESIZE); }

Region describe(ibv_pd* domain, std::uint64_t start, std::size_t length, unsigned access) {
  constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned known =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | remote_changes | IBV_ACCESS_OPTIONAL_RANGE;
  require((access & ~known) == 0, EOPNOTSUPP);
  require((access & remote_changes) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  require(start + length > start);
  Region region{};
  region.context = domain->context;
  region.pd = domain;
  region.start = start;
  region.length = length;
  region.access = access;
  return region;
}

/// Faults the pages in, as pinning would, and so finds those that are missing or read-only.
void lock_pages(Region& region) {
  const std::uint64_t first = region.start / page_size() * page_size();
  region.locked_bytes = (region.start + region.length - first + page_size() - 1) / page_size() * page_size();
  require(nic().regions.locked_bytes() + region.locked_bytes <= nic().memlock, ENOMEM);
  const int advice = (region.access & IBV_ACCESS_LOCAL_WRITE) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const bool kernel_knows_advice = madvise(nullptr, 0, advice) == 0;
  require(madvise(reinterpret_cast<void*>(first), region.locked_bytes,
                  kernel_knows_advice ? advice : MADV_NORMAL) == 0,
          EFAULT);
}

ibv_mr* add(Region region) {
  ++users_of(region.pd);
  ++device_of(region.context).counters.registrations;
  return &nic().regions.add(std::move(region));
}

}  // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return create([&] {
    ++users_of(context);
    return new Domain{{context, 0}};
  });
}

int ibv_dealloc_pd(ibv_pd* domain) {
  return call([&] {
    require(users_of(domain) == 0, EBUSY);
    --users_of(domain->context);
    delete static_cast<Domain*>(domain);
  });
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, std::size_t length, int access) {
  auto* const open = from_driver<decltype(peerlane_sim_open_address)>("peerlane_sim_open_address");
  return create([&] {
    Region region = describe(domain, reinterpret_cast<std::uint64_t>(address), length, access);
    region.addr = address;
    const int error = open != nullptr ? open(region.start, length, &region.aperture) : 0;
    require(error == 0, error);
    if (!region.aperture) lock_pages(region);
    return add(std::move(region));
  });
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t length, std::uint64_t iova,
                          int fd, int access) {
  auto* const open = from_driver<decltype(peerlane_sim_open_dmabuf)>("peerlane_sim_open_dmabuf");
  return create([&] {
    require(open != nullptr, EOPNOTSUPP);
    // Programs probe for dma-buf with a bad descriptor and no length, so those errors come first.
    std::unique_ptr<peerlane::sim::Aperture> aperture;
    const int error = open(fd, offset, length, &aperture);
    require(error == 0, error);
    require(offset % page_size() == iova % page_size());
    Region region = describe(domain, iova, length, access);
    region.addr = reinterpret_cast<void*>(offset);  // As the real library has it.
    region.aperture = std::move(aperture);
    return add(std::move(region));
  });
}

int ibv_dereg_mr(ibv_mr* region) {
  return call([&] {
    --users_of(region->pd);
    nic().regions.remove(*region);
  });
}

}  // extern "C"
