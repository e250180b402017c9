#pragma once

#include <functional>
#include <memory>

#include "copier/operand.hpp"
#include "memory/block.hpp"
#include "os/waiting.hpp"

namespace peerlane::probe {

/// Fills with words that differ by position and by seed.
void write_pattern(std::span<std::byte> bytes, std::uint64_t seed);

/// How many bytes are not those of the pattern.
std::uint64_t count_wrong(std::span<const std::byte> bytes, std::uint64_t seed);

/// The buffer whose memory a trial reads and writes from another GPU. Its own GPU fills and checks it, so
/// that a fault of the link cannot hide itself. These throw `Error` if that does not work in time.
class TrialTarget {
 public:
  static constexpr std::uint64_t size = 256 << 10;

  TrialTarget() = default;
  TrialTarget(const TrialTarget&) = delete;
  TrialTarget& operator=(const TrialTarget&) = delete;
  virtual ~TrialTarget() = default;

  /// As the GPU on trial reaches it.
  virtual const std::shared_ptr<memory::Block>& block() const = 0;
  virtual void fill(std::uint64_t seed) = 0;
  virtual std::uint64_t count_wrong(std::uint64_t seed) = 0;
};

/// Such a buffer in this process. Its copies go on a stream of its own, because one that stalls would block
/// a stream of the library's for ever. It then abandons that stream, and whatever the copy may still touch.
class PatternBuffer final : public TrialTarget {
 public:
  enum class Engine { copy_engine, kernel };

  /// Without a block, it takes `cudaMalloc` memory.
  PatternBuffer(int gpu, os::Duration patience, std::shared_ptr<memory::Block> block = nullptr);
  ~PatternBuffer() override;

  const std::shared_ptr<memory::Block>& block() const override;
  void fill(std::uint64_t seed) override { fill(seed, Engine::copy_engine); }
  std::uint64_t count_wrong(std::uint64_t seed) override;

  void fill(std::uint64_t seed, Engine engine);

  /// Has this buffer's GPU copy from or to another's memory. False if that has not ended in time.
  bool pull(const std::shared_ptr<memory::Block>& far, Engine engine);
  bool push(const std::shared_ptr<memory::Block>& far, Engine engine);

  /// Gives what tells whether the copies so far have ended. It may outlive this, and makes no driver call.
  std::function<bool()> watch_copies() const;

 private:
  struct Rig;

  copier::Operand on_gpu(const memory::Block& block, Engine engine) const;
  copier::Operand on_host(Engine engine) const;
  bool copy(const copier::Operand& dst, const copier::Operand& src);
  void copy_nearby(const copier::Operand& dst, const copier::Operand& src);

  int gpu_;
  os::Duration patience_;
  std::shared_ptr<Rig> rig_;
};

}  // namespace peerlane::probe
