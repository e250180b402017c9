#include "shares/lessee.hpp"

namespace peerlane::shares {

class Lessee::Lease final : public GrantedLease {
 public:
  Lease(std::shared_ptr<Lessee> lessee, std::uint64_t share) : lessee_(std::move(lessee)), share_(share) {}

  void describe_in(wire::Opened& opened) const override { opened.leased_by_message = true; }
  void revoke() override {
    if (!std::exchange(revoked_, true)) lessee_->recall(share_);
  }
  bool has_ended() const override { return !lessee_->owes(share_); }
  bool will_never_end() const override { return lessee_->is_lost() && !has_ended(); }

 private:
  std::shared_ptr<Lessee> lessee_;
  std::uint64_t share_;
  bool revoked_ = false;
};

template <class Message>
void Lessee::send(const Message& message) const {
  if (const peers::SharedPeer peer = peer_.lock()) peer->send(message);
}

std::unique_ptr<GrantedLease> Lessee::grant(std::uint64_t share) {
  return std::make_unique<Lease>(shared_from_this(), share);
}

void Lessee::on(wire::Wake wake) {
  const std::lock_guard lock(mutex_);
  if (dismissed_) return;
  awake_ = true;
  send(wire::Awake{wake});
}

void Lessee::on(wire::Rest) {
  const std::lock_guard lock(mutex_);
  awake_ = false;
  owed_.clear();
}

void Lessee::on(wire::Returned returned) {
  const std::lock_guard lock(mutex_);
  owed_.erase(returned.share);
}

void Lessee::dismiss() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(dismissed_, true)) send(wire::Recall{wire::Recall::all});
}

bool Lessee::is_awaited() const {
  const std::lock_guard lock(mutex_);
  return awake_ && !is_lost();
}

void Lessee::recall(std::uint64_t share) {
  const std::lock_guard lock(mutex_);
  if (awake_) owed_.insert(share);
  send(wire::Recall{share});
}

bool Lessee::owes(std::uint64_t share) const {
  const std::lock_guard lock(mutex_);
  return owed_.contains(share);
}

bool Lessee::is_lost() const {
  const peers::SharedPeer peer = peer_.lock();
  return !peer || peer->is_lost();
}

}  // namespace peerlane::shares
