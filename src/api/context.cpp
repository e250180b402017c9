// A context's life, its memory, and its peers.

#include "api/handles.hpp"
#include "api/options.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;

Region make_region(const detail::SharedCore& core, std::span<const Tensor> tensors, bool stacked) {
  return Access::make<Region>(
      detail::ViewHandle{core, shares::View(std::make_shared<shares::Region>(tensors, stacked))});
}

/// Keeps a context, and the memory that it shares, for the life of the process.
void leak(detail::SharedCore core) {
  struct Leaked {
    std::mutex mutex;
    std::vector<detail::SharedCore> cores;
  };
  auto& leaked = os::per_process<Leaked>();
  const std::lock_guard lock(leaked.mutex);
  leaked.cores.push_back(std::move(core));
}

void close_or_leak(const detail::SharedCore& core) {
  try {
    core->close(core->patient_deadline({}));
  } catch (const std::exception& error) {
    os::log(LogLevel::warning, "a context was dropped while its memory was in use, so that stays alive: {}",
            error.what());
    leak(core);
  }
}

}  // namespace

Context::Context(const Options& options) : core_(std::make_shared<detail::Core>(detail::resolve(options))) {}

Context& Context::operator=(Context&& other) noexcept {
  Context replaced(std::move(other));
  core_.swap(replaced.core_);
  return *this;
}

Context::~Context() {
  if (!core_) return;
  // A forked child has none of the threads that destruction would wait for.
  if (core_->is_inherited()) {
    leak(std::move(core_));
  } else if (os::is_library_thread()) {
    os::run_logged(
        [this] { os::start_thread("peerlane-close", [core = core_] { close_or_leak(core); }).detach(); });
  } else {
    close_or_leak(core_);
  }
}

void Context::close(TimeLimit timeout) {
  if (!core_) return;
  if (os::is_library_thread())
    throw Error(
        "closing a context waits for peerlane's threads, so a callback on one cannot do it; drop it instead");
  core_->close(core_->patient_deadline(timeout));
}

const std::shared_ptr<detail::Core>& Context::core(bool even_if_closed) const {
  if (!core_) throw std::invalid_argument("this context has been moved from");
  if (!even_if_closed) core_->check_open();
  return core_;
}

const Options& Context::options() const { return core(true)->options; }

const std::string& Context::address() const { return core()->address; }

Stats Context::stats() const {
  core(true)->check_not_inherited();
  Stats stats = core(true)->engine.traffic().ledger.stats();
  for (const peers::SharedPeer& peer : core(true)->roster.all()) peer->rails().add_tallies_to(stats.rails);
  return stats;
}

int Context::fileno() const { return core()->inbox.fd(); }

Peer Context::connect(std::string_view address, const ConnectOptions& options) {
  const os::Deadline deadline = os::deadline_after(options.timeout);
  const route::LaneSet allowed = core()->identity.lanes;
  const route::LaneSet wanted = options.lanes ? route::LaneSet::of(*options.lanes) : allowed;
  if ((wanted & allowed).empty()) {
    throw std::invalid_argument(
        fmt::format("the lanes {} include none of the context's, {}", to_string(wanted), to_string(allowed)));
  }
  return Access::make<Peer>(detail::PeerHandle{
      core_, core_->dialler.connect(wire::parse_address(address), wanted & allowed, deadline)});
}

Peer Context::accept(TimeLimit timeout) {
  peers::SharedPeer peer = core()->roster.accept(os::deadline_after(timeout));
  core_->check_open();
  if (!peer) throw Timeout("no peer has connected to this context's address yet");
  return Access::make<Peer>(detail::PeerHandle{core_, std::move(peer)});
}

std::optional<Event> Context::next_event(TimeLimit timeout) {
  std::optional<messaging::Inbox::Item> item = core()->inbox.next(os::deadline_after(timeout));
  if (!item) {
    core_->check_open();
    return std::nullopt;
  }
  return Event{item->is_loss ? Event::Kind::lost : Event::Kind::notice,
               Access::make<Peer>(detail::PeerHandle{core_, std::move(item->peer)}), std::move(item->data)};
}

Region Context::register_memory(const Tensor& tensor) { return make_region(core(), {&tensor, 1}, false); }

Region Context::register_memory(std::span<const Tensor> tensors) {
  return make_region(core(), tensors, true);
}

Region Context::register_memory(void* data, std::size_t size) {
  return register_memory(Tensor{.data = data, .shape = {static_cast<std::int64_t>(size)}});
}

Region Context::allocate(const Shape& shape, DType dtype, Device device) {
  core();
  const auto allocation = memory::allocate(layout::checked_nbytes(shape, dtype), device);
  return register_memory(Tensor{.data = reinterpret_cast<void*>(allocation->block->address()),
                                .shape = shape,
                                .dtype = dtype,
                                .device = device,
                                .owner = std::const_pointer_cast<memory::Allocation>(allocation)});
}

const std::string& Peer::id() const { return Access::of(*this).peer->name(); }

bool Peer::connected() const {
  const auto& [core, peer, shortcut] = Access::of(*this);
  if (core->is_inherited()) return false;
  return !peer->is_lost() || core->roster.find(peer->terms().context) != nullptr;
}

std::string_view version() { return PEERLANE_VERSION; }

}  // namespace peerlane
