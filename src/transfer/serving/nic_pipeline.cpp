#include "transfer/serving/nic_pipeline.hpp"

#include "copier/cpu_copy.hpp"
#include "copier/gpu_copy.hpp"
#include "copier/slices.hpp"
#include "cuda/gpudirect.hpp"
#include "lanes/rdma/keys.hpp"
#include "probe/gpudirect.hpp"

namespace peerlane::transfer {
namespace {

using copier::Operand;
using lanes::rdma::Connection;
using memory::Staging;
using route::Residence;

/// One is packed, one travels, one is unpacked, and one's credit is on its way back.
constexpr std::size_t slots = 4;

/// Copies slices between an operand and its staging. On the CPU they are done as soon as they are begun.
class SliceCopier {
 public:
  SliceCopier(const Operand& dst, const Operand& src) : dst_(dst), src_(src) {
    if (dst.on_gpu() || src.on_gpu()) gpu_.emplace(dst, src);
  }

  /// How many slices are worth having begun beyond the one that is awaited.
  std::uint64_t lead() const { return gpu_ ? 1 : 0; }

  void begin(std::uint64_t slice, copier::Move move) {
    if (gpu_) {
      tickets_[slice % slots] = gpu_->enqueue(move);
    } else {
      copier::copy_chunk_on_cpu(dst_.sequence, src_.sequence, move);
    }
  }

  void finish(std::uint64_t slice) { tickets_[slice % slots].wait(); }

 private:
  const Operand& dst_;
  const Operand& src_;
  std::optional<copier::GpuCopy> gpu_;
  std::array<copier::Ticket, slots> tickets_;
};

}  // namespace

StagingChoice choose_staging(const Operand& operand, const verbs::Port& port) {
  if (!operand.on_gpu()) return {};
  route::Obstacle obstacle = probe::against_gpudirect(operand.gpu, port);
  return {obstacle.cause.empty() ? Residence::gpu : Residence::pinned, std::move(obstacle)};
}

std::optional<NicPipeline> NicPipeline::borrow(Connection& connection, Flow flow, const Operand& operand,
                                               Residence residence, const void* peer,
                                               const copier::Stop& stop) {
  const bool sends = flow == Flow::out;
  std::optional<Staging> staging = Staging::borrow(
      {sends ? Staging::Use::sending : Staging::Use::receiving, operand.gpu, residence, peer}, stop);
  if (!staging) return std::nullopt;
  lanes::rdma::Memory memory{.address = reinterpret_cast<std::uint64_t>(staging->bytes().data()),
                             .size = Staging::size};
  if (residence == Residence::gpu) memory.gpu = operand.gpu;
  const verbs::Key key = lanes::rdma::key_for(*connection.port().device, memory,
                                              sends ? verbs::Access::near_read : verbs::Access::far_write);
  return NicPipeline(connection, operand, std::move(*staging), residence, key);
}

NicPipeline::NicPipeline(Connection& connection, const Operand& operand, Staging staging, Residence residence,
                         const verbs::Key& key)
    : connection_(connection),
      operand_(operand),
      staging_(std::move(staging)),
      buffer_(Operand::of(staging_.bytes(), residence)),
      key_(key) {
  buffer_.gpu = operand.gpu;
  buffer_.sms = operand.sms;
}

void NicPipeline::send(layout::Range range, const std::function<wire::Room()>& far_room,
                       const AwaitProgress& await) const {
  const SeverOnFailure guard(connection_);
  const copier::Slices slices(range, staging_.bytes(), slots);
  SliceCopier packer(buffer_, operand_);
  const std::uint64_t earlier_credits = connection_.progress().credits;
  std::optional<wire::Room> room;
  for (std::uint64_t i = 0, begun = 0; i < slices.count(); ++i) {
    std::uint64_t with_slots = 0;
    await([&](const Connection::Progress& so_far) {
      with_slots = so_far.credits - earlier_credits + slots;
      return i < with_slots && so_far.room > 0;
    });
    for (; begun < std::min({slices.count(), with_slots, i + 1 + packer.lead()}); ++begun)
      packer.begin(begun, slices.packing(begun));
    packer.finish(i);
    if (!room) room = far_room();
    if (room->size < Staging::size) wire::throw_malformed();
    const copier::Move slice = slices.packing(i);
    connection_.post_slice({.near = key_.address + slice.dst_from,
                            .near_key = key_.near,
                            .bytes = static_cast<std::uint32_t>(slice.bytes),
                            .far = room->address + slice.dst_from,
                            .far_key = room->key},
                           i + 1 == slices.count());
  }
  await([](const Connection::Progress& so_far) { return so_far.completed == so_far.posted; });
}

void NicPipeline::receive(layout::Range range, const std::function<void()>& announce,
                          const AwaitProgress& await) const {
  const SeverOnFailure guard(connection_);
  const copier::Slices slices(range, staging_.bytes(), slots);
  SliceCopier unpacker(operand_, buffer_);
  const std::uint64_t earlier_slices = connection_.progress().slices;
  announce();
  for (std::uint64_t i = 0; i < slices.count() + unpacker.lead(); ++i) {
    if (i < slices.count()) {
      await([&](const Connection::Progress& so_far) {
        return so_far.slices - earlier_slices > i && so_far.room > 0;
      });
      if (buffer_.on_gpu()) cuda::flush_nic_writes(buffer_.gpu);
      unpacker.begin(i, slices.unpacking(i));
    }
    if (i < unpacker.lead()) continue;
    const std::uint64_t emptied = i - unpacker.lead();
    unpacker.finish(emptied);
    if (emptied + slots < slices.count()) connection_.post_credit();
  }
}

}  // namespace peerlane::transfer
