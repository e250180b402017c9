#include "forwarder.hpp"

#include "report.hpp"

namespace peerlane::nccl {
namespace {

/// Nobody waits for these puts, so they may be long. Messages wait for company only behind this many.
constexpr std::size_t full_load = 1 << 20;
constexpr int enough_in_flight = 2;

std::string cause_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

Porters::Ticket Forwarder::forward(const View& destination, const std::byte* source, const Note& note) {
  const Trays::Loan tray = note.bytes <= Trays::tray_bytes ? network_.trays().lend() : nullptr;
  if (!tray) return nullptr;
  ++unfinished_;
  return network_.porters().copy(tray->data, source, note.bytes, [this, destination, tray, note] {
    const View copy = tray->view.slice(0, 0, static_cast<std::int64_t>(note.bytes));
    std::unique_lock lock(mutex_);
    waiting_.batch.add(destination, copy, note);
    waiting_.trays.push_back(tray);
    start_if_due(std::move(lock));
  });
}

void Forwarder::drain() {
  network_.porters().catch_up();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return is_idle(); });
}

void Forwarder::throw_if_failed() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Forwarder::start_if_due(std::unique_lock<std::mutex> lock) {
  const std::size_t bytes = waiting_.batch.bytes();
  if (bytes == 0 || (bytes < full_load && puts_in_flight_ >= enough_in_flight)) return;
  const auto load = std::make_shared<Load>(std::exchange(waiting_, {}));
  ++puts_in_flight_;
  lock.unlock();
  try {
    const Transfer put = load->batch.start(network_.context());
    put.on_done([this, load, put] { finish(*load, put.error()); });
  } catch (const std::exception&) {
    finish(*load, std::current_exception());
  }
}

void Forwarder::finish(Load& load, const std::exception_ptr& failure) {
  const std::size_t messages = std::exchange(load, {}).trays.size();
  std::unique_lock lock(mutex_);
  if (failure && !failure_) {
    failure_ = failure;
    // NCCL may never call again, so the receiver and the log are told from here.
    guarded([&] { alarm_(cause_of(failure)); });
    guarded([&] { std::rethrow_exception(failure); });
  }
  --puts_in_flight_;
  // What waits is unfinished, and so keeps this alive.
  unfinished_ -= messages;
  changed_.notify_all();
  start_if_due(std::move(lock));
}

}  // namespace peerlane::nccl
