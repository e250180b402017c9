#pragma once

// Leases make revocation work where the owner is not asked. The owner shares a table of turnstiles with each
// peer on its machine, and gives it one for each share that it opens. The peer enters before it touches the
// memory. The owner shuts the turnstile, and waits until it is empty or the peer's process has exited.
// Between machines it takes messages instead: see lessee.hpp.

#include <memory>
#include <mutex>
#include <vector>

#include "os/process.hpp"
#include "os/shared_memory.hpp"
#include "sync/turnstile.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::shares {

class LeaseTable {
 public:
  static constexpr std::uint32_t slots = 1 << 17;

  /// The owner's end, for that holder.
  explicit LeaseTable(os::Process holder);
  /// The holder's end.
  explicit LeaseTable(const os::SharedFd& fd);

  const os::SharedFd& fd() const { return memory_.fd(); }
  sync::Turnstile& at(std::uint32_t slot) const;

 private:
  friend class TableLease;

  os::SharedMemory memory_;
  os::Process holder_;
  std::mutex mutex_;
  std::vector<std::uint32_t> free_;
  std::uint32_t used_ = 0;
};

/// The owner's record of one lease.
class GrantedLease {
 public:
  GrantedLease() = default;
  GrantedLease(const GrantedLease&) = delete;
  GrantedLease& operator=(const GrantedLease&) = delete;
  virtual ~GrantedLease() = default;

  virtual void describe_in(wire::Opened& opened) const = 0;
  virtual void revoke() = 0;

  /// After `revoke`: true once the holder cannot be touching the memory.
  virtual bool has_ended() const = 0;
  /// After `revoke`: true if there is no way left to learn that.
  virtual bool will_never_end() const { return false; }
};

/// A slot of a table.
class TableLease final : public GrantedLease {
 public:
  /// Null if the table is full.
  static std::unique_ptr<TableLease> from(const std::shared_ptr<LeaseTable>& table);

  TableLease(std::shared_ptr<LeaseTable> table, std::uint32_t slot);
  ~TableLease() override;

  void describe_in(wire::Opened& opened) const override { opened.lease = slot_; }
  void revoke() override { table_->at(slot_.index).shut(); }
  bool has_ended() const override {
    return table_->at(slot_.index).is_empty() || table_->holder_.has_exited();
  }

 private:
  std::shared_ptr<LeaseTable> table_;
  wire::LeaseSlot slot_;
};

/// The holder's side of one lease.
class HeldLease {
 public:
  HeldLease(const std::shared_ptr<const LeaseTable>& table, wire::LeaseSlot slot)
      : turnstile_(table, &table->at(slot.index)), generation_(slot.generation) {}
  explicit HeldLease(std::shared_ptr<sync::Turnstile> turnstile) : turnstile_(std::move(turnstile)) {}

  /// Null if the share has been revoked. The pass must not outlive this.
  sync::Turnstile::Pass enter() const { return turnstile_->enter(generation_); }
  bool is_revoked() const { return turnstile_->is_shut(generation_); }

 private:
  std::shared_ptr<sync::Turnstile> turnstile_;
  std::uint32_t generation_ = 0;
};

}  // namespace peerlane::shares
