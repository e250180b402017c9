#include "shares/far_region.hpp"

#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "peerlane/error.hpp"

namespace peerlane::shares {

FarRegion::FarRegion(wire::Region description, const std::map<std::uint64_t, std::shared_ptr<Import>>& offers)
    : gpu_(description.gpu),
      segments_(std::move(description.segments)),
      domain_(std::move(description.domain)),
      place_(std::move(description.place)) {
  layout::check_segments(segments_);
  if (!description.obstacle.empty()) {
    obstacle_ = {std::move(description.obstacle), description.unexpected};
    return;
  }
  if (description.offers.size() != segments_.sizes.size()) wire::throw_malformed();
  for (std::size_t i = 0; i < description.offers.size(); ++i) {
    const auto offer = offers.find(description.offers[i]);
    if (offer == offers.end() || !offer->second->suits(device()) ||
        !offer->second->contains(segments_.addresses[i], segments_.sizes[i])) {
      wire::throw_malformed();
    }
    imports_.push_back(offer->second);
  }
}

std::optional<int> FarRegion::local_gpu() {
  if (gpu_ && local_gpu_ < 0) local_gpu_ = cuda::find_gpu_in_use(gpu_->uuid).value_or(-1);
  return local_gpu_ < 0 ? std::nullopt : std::optional(local_gpu_.load());
}

std::optional<int> FarRegion::visible_gpu() {
  if (gpu_ && visible_gpu_ < 0) visible_gpu_ = cuda::find_gpu(gpu_->uuid).value_or(-1);
  return visible_gpu_ < 0 ? std::nullopt : std::optional(visible_gpu_.load());
}

FarRegion::Attempt FarRegion::map(std::optional<int> user) {
  const std::optional<int> own_gpu = gpu_ ? local_gpu() : 0;
  if (!user || !gpu_) user = own_gpu;
  // Mapping is done outside the lock, which the control thread takes to forget the region.
  std::vector<std::shared_ptr<Import>> imports;
  {
    const std::lock_guard lock(mutex_);
    if (forgotten_ || !obstacle_.cause.empty()) return {nullptr, obstacle_};
    if (!user)
      return {nullptr,
              {"this process has no CUDA context on the far memory's GPU, and none is made unasked"}};
    if (const auto earlier = attempts_.find(*user); earlier != attempts_.end()) return earlier->second;
    imports = imports_;
  }

  Attempt attempt;
  try {
    auto mapping = std::make_shared<Mapping>();
    for (std::size_t i = 0; i < imports.size(); ++i) {
      mapping->blocks.push_back(imports[i]->map(*user));
      mapping->addresses.push_back(mapping->blocks.back()->address() +
                                   imports[i]->offset_of(segments_.addresses[i]));
    }
    attempt.mapping = std::move(mapping);
  } catch (const Error& error) {
    attempt.obstacle = {error.what(), true};
    attempt.is_unreachable = memory::is_unreachable(error);
  }
  const std::lock_guard lock(mutex_);
  if (forgotten_) return {};
  Attempt& kept = attempts_[*user];
  if (!kept.mapping) kept = std::move(attempt);
  // Imports that are not mapped hold descriptors, and where its own GPU fails no other will succeed.
  if (!kept.mapping && user == own_gpu && attempts_.size() == 1) {
    obstacle_ = kept.obstacle;
    imports_.clear();
  }
  return kept;
}

std::vector<std::shared_ptr<Import>> FarRegion::forget() {
  const std::lock_guard lock(mutex_);
  forgotten_ = true;
  attempts_.clear();
  return std::exchange(imports_, {});
}

}  // namespace peerlane::shares
