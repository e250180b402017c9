#include "api/channel_end.hpp"

#include <fmt/core.h>

#include "copier/copier.hpp"
#include "layout/overlap.hpp"
#include "peerlane/error.hpp"

namespace peerlane::detail {
namespace {

using channels::HeldMemory;
using channels::Request;
using Kind = os::Failure::Kind;

/// How soon a thread notices what does not wake it: its region being closed, or a call to close while it
/// opens.
constexpr std::chrono::milliseconds doze_time{50};

os::Failure far_end_closed() { return {Kind::revoked, "the far end of the channel has been closed"}; }

View view_of(const SharedCore& core, const Tensor& tensor) {
  return Access::make<View>(ViewHandle{core, shares::View::of(tensor)});
}

View make_counters(const SharedCore& core, Device device) {
  const auto allocation = memory::allocate(sizeof(ChannelCounters), device);
  return view_of(core, {.data = reinterpret_cast<void*>(allocation->block->address()),
                        .shape = {sizeof(ChannelCounters)},
                        .device = device,
                        .owner = std::const_pointer_cast<memory::Allocation>(allocation)});
}

template <class T>
T* start_of(const View& near) {
  const shares::View& view = Access::of(near).view;
  return reinterpret_cast<T*>(layout::first_address({&view.selection(), view.segments().addresses, false}));
}

transfer::Prepared prepare(const SharedCore& core, const View& dst, const View& src) {
  const transfer::Pair pair{&Access::of(dst).view, &Access::of(src).view};
  return core->engine.prepare({&pair, 1});
}

}  // namespace

std::shared_ptr<ChannelEnd> ChannelEnd::start(const Peer& peer, const View& memory,
                                              const ChannelOptions& options) {
  auto end = std::make_shared<ChannelEnd>(peer, memory, options);
  end->core_->channel_ends.add(end->lifeline_);
  try {
    end->offer();
    end->core_->threads.submit([end] { end->run(); });
  } catch (...) {
    end->revoke_own();
    end->lifeline_->mark_closed();
    throw;
  }
  return end;
}

ChannelEnd::ChannelEnd(const Peer& peer, const View& memory, const ChannelOptions& options)
    : core_(Access::of(peer).core),
      peer_(peer),
      options_(options),
      memory_(memory),
      gpu_(memory.device().index()),
      counters_(make_counters(core_, memory.device())),
      signal_(make_signal(core_)),
      mailbox_(gpu_),
      memory_in_use_(Access::of(memory_).view.region()->use()) {
  // Loading the library's kernels later would wait for a kernel that is waiting for this channel.
  copier::Copier::prepare(gpu_);
  connection_.handle = {.near = start_of<char>(memory_),
                        .near_bytes = memory_.nbytes(),
                        .mailbox = mailbox_.for_kernels(),
                        .counters = start_of<ChannelCounters>(counters_),
                        .posted = signal_.device_handle()};
}

const ChannelEnd::Connection& ChannelEnd::connection(TimeLimit timeout) const {
  const os::Deadline deadline = os::deadline_after(timeout);
  core_->check_open();
  if (lifeline_->should_close()) throw Error("the channel is closed");
  if (!connected_.wait(deadline)) {
    throw Timeout(fmt::format("peer {} has not made its end of channel {} yet", peer_.id(), options_.tag));
  }
  if (connected_.failure()) connected_.failure()->raise();
  return connection_;
}

std::optional<os::Failure> ChannelEnd::failure() const {
  const std::optional<ChannelRefusal> refusal = mailbox_.refusal();
  if (refusal && refusal->cause != ChannelRefusal::closed)
    return channels::explain(*refusal, connection_.handle.near_bytes, connection_.handle.far_bytes);
  if (broken_.is_settled()) return broken_.failure();
  return refusal && closed_.is_settled() ? closed_.failure() : std::nullopt;
}

void ChannelEnd::close(TimeLimit timeout) const {
  const os::Deadline deadline = core_->patient_deadline(timeout);
  if (core_->is_inherited()) return;
  lifeline_->ask_to_close();
  if (!lifeline_->await_closed(deadline))
    throw StillInUse("a kernel still holds the channel, or a copy of its is running; repeat this call");
}

void ChannelEnd::offer() {
  tokens_.push_back(Bundle({{"memory", memory_}, {"counters", counters_}}).share({.writable = true}));
  tokens_.push_back(signal_.share({.after = After{}}));
  talk_.say_hello(options_.tag, tokens_[0], tokens_[1]);
}

void ChannelEnd::run() {
  try {
    connect();
    serve();
  } catch (...) {
    os::Failure failure = os::Failure::current();
    // Only this end's own closing revokes its shares, so any other revocation is the far end's.
    if (failure.kind == Kind::revoked) failure = own_cause_to_close().value_or(far_end_closed());
    broken_.settle(failure);
    closed_.settle(failure);
    connected_.settle(failure);
  }
  wind_up();
}

template <class Arrived>
auto ChannelEnd::await(Arrived&& arrived) {
  while (true) {
    if (auto result = arrived()) return std::move(*result);
    if (const auto cause = own_cause_to_close()) cause->raise();
    lifeline_->doze(doze_time);
  }
}

void ChannelEnd::connect() {
  const auto hear_ready = [this] {
    const std::optional<os::Failure> failure = await([this] { return talk_.ready(); }).failure;
    if (failure) (failure->kind == Kind::cancelled ? far_end_closed() : *failure).raise();
  };
  const channels::Hello hello = await([this] { return talk_.hello(); });
  try {
    reach(hello);
  } catch (const Revoked&) {
    // A far end that fails revokes its tokens, and says why.
    hear_ready();
    throw;
  }
  talk_.say_ready(std::nullopt);
  hear_ready();
  connected_.settle();
}

void ChannelEnd::reach(const channels::Hello& hello) {
  const Bundle bundle = open(hello.memory_token);
  const View& far_counters = bundle["counters"];
  if (far_counters.nbytes() != sizeof(ChannelCounters)) wire::throw_malformed();
  Far& far = far_.emplace(Far{bundle["memory"]});
  auto& [handle, route] = connection_;
  handle.far_bytes = far.memory.nbytes();

  const auto put = plan_put(far.memory).itinerary;
  route = put->route();
  if (!options_.proxy && HeldMemory::is_possible(*put)) {
    if (const auto raise = plan_put(far_counters).itinerary; HeldMemory::is_possible(*raise)) {
      handle.far = reinterpret_cast<char*>(far.held_memory.emplace(put).address());
      handle.far_counters = reinterpret_cast<ChannelCounters*>(far.held_counters.emplace(raise).address());
      route.method = "the kernel's own loads and stores, on the mapped far memory";
      return;
    }
  }
  far.signal = static_cast<Signal>(open(hello.signal_token));
  route.method = "queued for a host thread, and then " + route.method;
  route.reasons.emplace_back(options_.proxy ? "not direct: a proxy was asked for"
                                            : "not direct: the far end is not mapped on this end's GPU");
}

Opened ChannelEnd::open(const std::string& token) const {
  while (true) {
    try {
      return detail::open(core_, token, os::Clock::now() + doze_time);
    } catch (const Timeout&) {
      if (const auto cause = own_cause_to_close()) cause->raise();
    }
  }
}

transfer::Prepared ChannelEnd::plan_put(const View& far) const {
  // The ends may differ in size, so one near byte stands for them all.
  const View repeated = view_of(core_, {.data = connection_.handle.counters,
                                        .shape = far.shape(),
                                        .strides = {0},
                                        .device = memory_.device()});
  return prepare(core_, far, repeated);
}

std::optional<os::Failure> ChannelEnd::own_cause_to_close() const {
  if (lifeline_->should_close()) return os::Failure{Kind::cancelled, "the channel or its context was closed"};
  if (memory_in_use_->is_shut()) return os::Failure{Kind::revoked, "the channel's memory was closed"};
  return std::nullopt;
}

std::optional<os::Failure> ChannelEnd::cause_to_close() const {
  if (auto cause = own_cause_to_close()) return cause;
  const std::optional<channels::Goodbye> goodbye = talk_.goodbye();
  if (!goodbye) return std::nullopt;
  // No wait may give up on a signal that was sent.
  signal_.wait(goodbye->posted, core_->options.peer_timeout);
  return far_end_closed();
}

void ChannelEnd::serve() {
  std::optional<os::Failure> cause;
  if (far_->signal) {
    // Polling sleeps the longer, the longer it has found nothing.
    while (!cause) os::poll_until(os::never, [&] { return (cause = cause_to_close()) || serve_one(); });
  } else {
    while (!(cause = cause_to_close())) lifeline_->doze(doze_time);
  }
  closed_.settle(std::move(cause));
  mailbox_.close();
  while (serve_one()) continue;
}

bool ChannelEnd::serve_one() {
  const std::optional<Request> request = mailbox_.peek();
  if (!request) return false;
  carry_out(*request);
  mailbox_.mark_done();
  return true;
}

void ChannelEnd::carry_out(const Request& request) {
  if (request.kind == Request::signal) {
    far_->signal->post(request.operand).wait();
    posted_ += request.operand;
    return;
  }
  const auto part = [&](const View& view, std::uint64_t offset) {
    return view.slice(0, static_cast<std::int64_t>(offset),
                      static_cast<std::int64_t>(offset + request.bytes));
  };
  const auto copy = [this](const View& dst, const View& src) {
    detail::start(core_, prepare(core_, dst, src), {.after = After{}, .max_sms = 0}).wait();
  };
  const View far = part(far_->memory, request.far_offset);
  if (request.kind == Request::put) return copy(far, part(memory_, request.operand));
  if (request.kind == Request::get) return copy(part(memory_, request.operand), far);
  *mailbox_.spare_word() = request.operand;
  copy(far, view_of(core_, {.data = mailbox_.spare_word(), .shape = {sizeof request.operand}}));
}

void ChannelEnd::wind_up() {
  mailbox_.close();
  mailbox_.stop();
  try {
    if (connection_.handle.far_counters != nullptr && !connected_.failure())
      channels::shut_gate(gpu_, connection_.handle.counters, mailbox_);
  } catch (const std::exception&) {
    broken_.settle(os::Failure::current());
  }
  far_.reset();
  try {
    talk_.say_ready(connected_.failure());
    talk_.say_goodbye(posted_);
  } catch (const Error&) {
    // The peer is lost or the context is closed, which the far end hears of anyway.
  }
  revoke_own();
  memory_in_use_.reset();
  lifeline_->mark_closed();
}

void ChannelEnd::revoke_own() {
  // The far end lets go when it hears the goodbye, and the shelf keeps the memory until then.
  for (const std::string& token : tokens_) core_->shelf.revoke_soon(wire::parse_token(token).share);
}

}  // namespace peerlane::detail
