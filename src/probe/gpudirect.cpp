#include "probe/gpudirect.hpp"

#include <fmt/core.h>

#include <map>
#include <random>

#include "copier/gpu_copy.hpp"
#include "cuda/gpudirect.hpp"
#include "lanes/rdma/joining.hpp"
#include "lanes/rdma/keys.hpp"
#include "memory/staging.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::probe {
namespace {

using namespace std::chrono_literals;
using lanes::rdma::Connection;
using memory::Staging;
using route::Residence;
using verbs::Access;

constexpr std::uint32_t pattern_bytes = 64 << 10;
constexpr os::Duration patience = 4s;
/// A trial that could not be made says nothing of GPUDirect, and is repeated after this.
constexpr os::Duration retry_after = 30s;

Staging borrow(Staging::Use use, int gpu, Residence residence) {
  const os::Deadline deadline = os::Clock::now() + patience;
  std::optional<Staging> staging =
      Staging::borrow({use, gpu, residence}, [&] { return os::Clock::now() > deadline; });
  if (!staging) throw Timeout("all the staging was in use");
  return std::move(*staging);
}

std::uint64_t address_of(std::span<const std::byte> bytes) {
  return reinterpret_cast<std::uint64_t>(bytes.data());
}

void complete(Connection& connection, const verbs::Request& request) {
  connection.post_chain({&request, 1});
  if (!connection.await(os::Clock::now() + patience,
                        [](const auto& so_far) { return so_far.completed == so_far.posted; }))
    throw Timeout("the NIC did not answer");
}

/// Throws if it could not be tried.
route::Obstacle try_gpudirect(int gpu, const verbs::Port& port) {
  const cuda::GpuDirectClaims claims = cuda::gpudirect_claims(gpu);
  if (!claims.is_supported) return {fmt::format("cuda:{} has no GPUDirect RDMA", gpu)};
  if (claims.needs_flush && !claims.can_flush)
    return {fmt::format("cuda:{} needs a NIC's writes flushed, and its driver cannot do that", gpu)};

  const Staging on_gpu = borrow(Staging::Use::sending, gpu, Residence::gpu);
  const Staging on_host = borrow(Staging::Use::receiving, gpu, Residence::pinned);
  const auto gpu_key = [&](Access access) {
    return lanes::rdma::key_for(
        *port.device, {.address = address_of(on_gpu.bytes()), .size = Staging::size, .gpu = gpu}, access);
  };
  verbs::Key writable;
  verbs::Key readable;
  try {
    writable = gpu_key(Access::far_write);
    readable = gpu_key(Access::near_read);
  } catch (const Error& error) {
    return {error.what(), true};
  }
  const verbs::Key host = lanes::rdma::key_for(
      *port.device, {.address = address_of(on_host.bytes()), .size = Staging::size}, Access::far_write);
  const auto part = [&](std::size_t number) {
    return on_host.bytes().subspan(number * pattern_bytes, pattern_bytes);
  };
  const std::span pattern = part(0);
  const std::span seen_by_gpu = part(1);
  const std::span seen_by_nic = part(2);
  std::ranges::generate(pattern, [random = std::minstd_rand(std::random_device()())]() mutable {
    return static_cast<std::byte>(random() >> 8);
  });

  // After the staging, so that the queue pairs go first.
  const auto ends = lanes::rdma::loop_back(port, port, patience);
  const auto write = verbs::Request::Kind::write;
  complete(*ends[0], {write, address_of(pattern), host.near, pattern_bytes, writable.address, writable.far});
  cuda::flush_nic_writes(gpu);
  copier::Operand source = copier::Operand::of(on_gpu.bytes(), Residence::gpu);
  source.gpu = gpu;
  const copier::Operand destination = copier::Operand::of(seen_by_gpu, Residence::pinned);
  copier::GpuCopy(destination, source).enqueue({0, 0, pattern_bytes}).wait();
  complete(*ends[0],
           {write, readable.address, readable.near, pattern_bytes, address_of(seen_by_nic), host.far});
  if (std::ranges::equal(pattern, seen_by_gpu) && std::ranges::equal(pattern, seen_by_nic)) return {};
  return {fmt::format(
              "{} garbles the memory of cuda:{}; turn off ACS and the IOMMU's translation (`peerlane doctor` "
              "says how)",
              port.device->name, gpu),
          true};
}

struct Verdict {
  std::mutex trying;
  route::Obstacle obstacle;
  os::Deadline holds_until{};
};

Verdict& verdict_on(int gpu, const verbs::Device& device) {
  struct Verdicts {
    std::mutex mutex;
    std::map<std::pair<int, const verbs::Device*>, Verdict> by_pair;
  };
  auto& verdicts = os::per_process<Verdicts>();
  const std::lock_guard lock(verdicts.mutex);
  return verdicts.by_pair[{gpu, &device}];
}

}  // namespace

route::Obstacle against_gpudirect(int gpu, const verbs::Port& port) {
  Verdict& verdict = verdict_on(gpu, *port.device);
  const std::lock_guard lock(verdict.trying);
  if (os::Clock::now() < verdict.holds_until) return verdict.obstacle;
  try {
    verdict.obstacle = try_gpudirect(gpu, port);
    verdict.holds_until = os::never;
  } catch (const Error& error) {
    verdict.obstacle = {fmt::format("its trial on {} failed: {}", port.name, error.what()), true};
    verdict.holds_until = os::Clock::now() + retry_after;
  }
  return verdict.obstacle;
}

}  // namespace peerlane::probe
