#include "forwarder.hpp"

#include "report.hpp"

namespace peerlane::nccl {
namespace {

/// Nobody waits for these puts, so they may be long. Messages wait for company only behind this many of them.
constexpr std::size_t full_load = 1 << 20;
constexpr int enough_puts = 2;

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
  const auto add_to_load = [this, destination, tray, note] {
    const View copy = tray->view.slice(0, 0, static_cast<std::int64_t>(note.bytes));
    std::unique_lock lock(mutex_);
    waiting_.batch.add(destination, copy, note);
    waiting_.trays.push_back(tray);
    start_if_due(std::move(lock));
  };
  ++unfinished_;
  try {
    return network_.porters().copy(tray->data, source, note.bytes, add_to_load);
  } catch (...) {
    --unfinished_;
    throw;
  }
}

void Forwarder::drain(TimeLimit limit) {
  network_.porters().catch_up();
  std::unique_lock lock(mutex_);
  const auto has_drained = [this] { return is_idle(); };
  limit ? void(changed_.wait_for(lock, *limit, has_drained)) : changed_.wait(lock, has_drained);
}

void Forwarder::throw_if_failed() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Forwarder::note_failure(const std::exception_ptr& failure) {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  failure_ = failure;
  guarded([&] {
    observer_.on_failure(cause_of(failure));
    std::rethrow_exception(failure);  // Into the log.
  });
}

void Forwarder::start_if_due(std::unique_lock<std::mutex> lock) {
  const std::size_t bytes = waiting_.batch.bytes();
  if (bytes == 0 || (bytes < full_load && puts_in_flight_ >= enough_puts)) return;
  const auto load = std::make_shared<Load>(std::exchange(waiting_, {}));
  ++puts_in_flight_;
  lock.unlock();
  try {
    const Transfer put = load->batch.start(network_.context());
    put.on_done([this, load, put] {
      put.error() ? note_failure(put.error()) : void(guarded([&] { observer_.on_arrival(put); }));
      finish(*load);
    });
  } catch (const std::exception&) {
    note_failure(std::current_exception());
    finish(*load);
  }
}

void Forwarder::finish(Load& load) {
  const std::size_t messages = load.trays.size();
  // The trays go back first, since the network may end once nothing is unfinished.
  load = {};
  std::unique_lock lock(mutex_);
  --puts_in_flight_;
  unfinished_ -= messages;
  changed_.notify_all();
  start_if_due(std::move(lock));
}

}  // namespace peerlane::nccl
