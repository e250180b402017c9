#include "gpudirect.hpp"

#include <algorithm>
#include <cstdio>
#include <map>

#include "gpu.hpp"
#include "posted_writes.hpp"

namespace peerlane::sim {
namespace {

class GpuAperture final : public Aperture {
 public:
  GpuAperture(Address start, const std::vector<Range*>& ranges, const GpuDirect& settings)
      : start_(start), settings_(settings) {
    for (const Range* range : ranges) windows_.push_back(*range);
  }

  ~GpuAperture() override {
    posted_writes().land([&](const PostedWrite& write) { return write.aperture == this; });
  }

  bool read(std::size_t offset, std::span<std::byte> bytes) override {
    return for_each_part(offset, bytes, [&](const Window& window, std::size_t at, auto part) {
      posted_writes().read(*window.storage, at, part);
      if (corrupts()) corrupt(part.data(), part.size(), Access::read);
    });
  }

  bool write(std::size_t offset, std::span<const std::byte> bytes, std::uint32_t queue_pair) override {
    return for_each_part(offset, bytes, [&](const Window& window, std::size_t at, auto part) {
      PostedWrite write{window.storage, at, {part.data(), part.data() + part.size()}, this, queue_pair};
      if (corrupts()) corrupt(write.bytes.data(), write.bytes.size(), Access::write);
      if (settings_.orders_writes) return write.land();
      posted_writes().post(std::move(write));
    });
  }

  void settle(std::uint32_t queue_pair) override {
    posted_writes().land(
        [&](const PostedWrite& write) { return write.aperture == this && write.queue_pair == queue_pair; });
  }

 private:
  [[nodiscard]] bool corrupts() const { return settings_.mode == GpuDirect::Mode::corrupt; }

  template <class Bytes, class Visitor>
  bool for_each_part(std::size_t offset, Bytes bytes, const Visitor& visit) const {
    Address address = start_ + offset;
    for (const Window& window : windows_) {
      if (bytes.empty() || !window.contains(address)) continue;
      const std::size_t size = std::min<std::size_t>(bytes.size(), window.end() - address);
      visit(window, address - window.start, bytes.first(size));
      address += size;
      bytes = bytes.subspan(size);
    }
    if (!bytes.empty())
      std::fprintf(stderr, "simulated driver: a NIC went outside the allocation, at %#llx\n", address);
    return bytes.empty();
  }

  Address start_;
  GpuDirect settings_;
  std::vector<Window> windows_;
};

}  // namespace

void GpuDirect::set_mode(std::string_view name) {
  const std::map<std::string_view, Mode> modes{
      {"", Mode::dmabuf},   {"dmabuf", Mode::dmabuf},           {"peermem", Mode::peermem},
      {"none", Mode::none}, {"unsupported", Mode::unsupported}, {"corrupt", Mode::corrupt}};
  if (!modes.contains(name)) reject_setting("PEERLANE_SIM_GPUDIRECT", name);
  mode = modes.at(name);
}

void GpuDirect::set_ordering(std::string_view name) {
  if (!name.empty() && name != "none" && name != "owner") reject_setting("PEERLANE_SIM_RDMA_ORDERING", name);
  orders_writes = name == "owner";
}

std::unique_ptr<Aperture> GpuDirect::open(Span span, const std::vector<Range*>& ranges) const {
  return std::make_unique<GpuAperture>(span.start, ranges, *this);
}

std::vector<Range*> rdma_ranges(AddressSpace& memory, Span span) {
  std::vector<Range*> ranges = memory.overlapping(span);
  Address covered = span.start;
  for (const Range* range : ranges) {
    const bool adjoins = range->start / host_page * host_page <= covered;
    const bool may_be_joined = ranges.size() == 1 || range->origin == Origin::mapped;
    if (!range->rdma_capable() || !adjoins || !may_be_joined || range->gpu != ranges.front()->gpu) return {};
    covered = round_up(range->end(), host_page);
  }
  if (covered < span.end()) return {};
  return ranges;
}

}  // namespace peerlane::sim
