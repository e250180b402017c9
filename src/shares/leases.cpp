#include "shares/leases.hpp"

namespace peerlane::shares {
namespace {

constexpr std::size_t table_bytes = LeaseTable::slots * sizeof(sync::Turnstile);

}  // namespace

LeaseTable::LeaseTable(os::Process holder)
    : memory_("peerlane-leases", table_bytes), holder_(std::move(holder)) {}

LeaseTable::LeaseTable(const os::SharedFd& fd) : memory_(fd, table_bytes) {}

sync::Turnstile& LeaseTable::at(std::uint32_t slot) const {
  if (slot >= slots) wire::throw_malformed();
  return reinterpret_cast<sync::Turnstile*>(memory_.data())[slot];
}

std::unique_ptr<TableLease> TableLease::from(const std::shared_ptr<LeaseTable>& table) {
  const std::lock_guard lock(table->mutex_);
  if (table->free_.empty()) {
    if (table->used_ == LeaseTable::slots) return nullptr;
    table->free_.push_back(table->used_++);
  }
  const std::uint32_t slot = table->free_.back();
  table->free_.pop_back();
  return std::make_unique<TableLease>(table, slot);
}

TableLease::TableLease(std::shared_ptr<LeaseTable> table, std::uint32_t slot)
    : table_(std::move(table)), slot_{slot, table_->at(slot).reopen()} {}

TableLease::~TableLease() {
  revoke();
  const std::lock_guard lock(table_->mutex_);
  if (table_->at(slot_.index).is_empty()) table_->free_.push_back(slot_.index);
}

}  // namespace peerlane::shares
