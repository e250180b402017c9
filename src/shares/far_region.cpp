#include "shares/far_region.hpp"

#include "cuda/gpu.hpp"
#include "lanes/transport.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::shares {

std::shared_ptr<Import> Import::of(const peers::Terms& owner, wire::Offer offer) {
  using Key = std::tuple<pid_t, std::uint64_t, Lane, std::uint64_t>;
  struct Table {
    std::mutex mutex;
    std::map<Key, std::weak_ptr<Import>> imports;
    std::size_t sweep_at = 64;
  };
  auto& table = os::per_process<Table>();
  const std::lock_guard lock(table.mutex);
  if (table.imports.size() >= table.sweep_at) {
    std::erase_if(table.imports, [](const auto& entry) { return entry.second.expired(); });
    table.sweep_at = 2 * table.imports.size() + 64;
  }
  std::weak_ptr<Import>& known =
      table.imports[{owner.process.pid(), owner.address_space, offer.lane, offer.id}];
  std::shared_ptr<Import> import = known.lock();
  if (!import) known = import = std::make_shared<Import>(std::move(offer));
  return import;
}

bool Import::contains(memory::Address address, std::uint64_t size) const {
  return address >= offer_.address && size <= offer_.size && offset_of(address) <= offer_.size - size;
}

std::shared_ptr<memory::Block> Import::map(int gpu) {
  const std::lock_guard lock(mutex_);
  if (!block_) block_ = lanes::transport(offer_.lane).map(offer_, gpu);
  offer_.attached = nullptr;
  return block_;
}

FarRegion::FarRegion(wire::Region description, const std::map<std::uint64_t, std::shared_ptr<Import>>& offers)
    : gpu_(description.gpu), segments_(std::move(description.segments)) {
  if (segments_.addresses.size() != segments_.sizes.size()) wire::throw_malformed();
  if (!description.obstacle.empty()) {
    // Nobody expects ordinary host memory to be mapped.
    attempt_.obstacle = {os::printable(description.obstacle), gpu_.has_value()};
    return;
  }
  if (description.offers.size() != segments_.sizes.size()) wire::throw_malformed();
  for (std::size_t i = 0; i < description.offers.size(); ++i) {
    const auto offer = offers.find(description.offers[i]);
    if (offer == offers.end() || !offer->second->contains(segments_.addresses[i], segments_.sizes[i])) {
      wire::throw_malformed();
    }
    imports_.push_back(offer->second);
  }
}

std::optional<int> FarRegion::local_gpu() {
  if (gpu_ && local_gpu_ < 0) local_gpu_ = cuda::find_gpu_in_use(gpu_->uuid).value_or(-1);
  return local_gpu_ < 0 ? std::nullopt : std::optional(local_gpu_.load());
}

FarRegion::Attempt FarRegion::map() {
  // Mapping is done outside the lock, which the control thread takes to forget the region.
  std::vector<std::shared_ptr<Import>> imports;
  {
    const std::lock_guard lock(mutex_);
    if (forgotten_ || attempt_.mapping || !attempt_.obstacle.cause.empty()) return attempt_;
    imports = imports_;
  }
  const std::optional<int> gpu = local_gpu();
  if (gpu_ && !gpu)
    return {nullptr, {"this process has no CUDA context on the far memory's GPU, and none is made unasked"}};

  Attempt attempt;
  try {
    auto mapping = std::make_shared<Mapping>();
    for (std::size_t i = 0; i < imports.size(); ++i) {
      mapping->blocks.push_back(imports[i]->map(gpu.value_or(0)));
      mapping->addresses.push_back(mapping->blocks.back()->address() +
                                   imports[i]->offset_of(segments_.addresses[i]));
    }
    attempt.mapping = std::move(mapping);
  } catch (const Error& error) {
    attempt.obstacle = {
        fmt::format("{}{}", error.what(), gpu_ ? "; containers must share their IPC namespace" : ""), true};
  }
  const std::lock_guard lock(mutex_);
  if (!forgotten_ && !attempt_.mapping) attempt_ = std::move(attempt);
  return attempt_;
}

void FarRegion::forget() {
  const std::lock_guard lock(mutex_);
  forgotten_ = true;
  imports_.clear();
  attempt_.mapping = nullptr;
}

}  // namespace peerlane::shares
