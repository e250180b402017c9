#include "support/party.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <typeinfo>

#include "support/gpu_calls.hpp"
#include "support/streams.hpp"

namespace peerlane::test {
namespace {

/// What a party keeps where its site is.
struct Kept {
  Memory memory{};
  std::optional<Peer> peer{};
  std::vector<Transfer> transfers{};
  std::optional<Arena> spare{};
  std::optional<gpu::Stream> stream{};
  std::unique_ptr<gpu::Stall> hold{};
};

Kept& kept(Site& site) { return *std::any_cast<std::shared_ptr<Kept>&>(site.kept); }

const gpu::Stream& stream_of(Site& site) {
  std::optional<gpu::Stream>& stream = kept(site).stream;
  return stream ? *stream : stream.emplace();
}

void finish_stream(Site& site) {
  if (const auto result = stream_of(site).finishes(); !result) throw std::runtime_error(result.message());
}

MessageOptions options_for(Site& site, const How& how) {
  MessageOptions options{.tag = how.tag, .max_sms = how.max_sms};
  if (how.after) options.after = After{kept(site).transfers.at(*how.after)};
  if (how.on_stream) options.stream = stream_of(site).cuda();
  return options;
}

std::size_t keep(Site& site, Transfer transfer) {
  kept(site).transfers.push_back(std::move(transfer));
  return kept(site).transfers.size() - 1;
}

std::size_t post(Site& site, bool is_send, const Selection& selection, const How& how) {
  const Peer& peer = kept(site).peer.value();
  const auto start = [&](const auto& operand) {
    return is_send ? peer.send(operand, options_for(site, how)) : peer.recv(operand, options_for(site, how));
  };
  return keep(site,
              how.as_tensor ? start(site.arena.tensors(selection).front()) : start(site.view(selection)));
}

/// Moves a slab's bytes and leaves zeros. CUDA would make a copy between host buffers at once, on the caller.
void queue_move(Site& site, const Arena& to, const Arena& from) {
  if (is_on_gpu(kept(site).memory)) {
    stream_of(site).copy(to.pointer(0), from.pointer(0), from.size());
    stream_of(site).set(from.pointer(0), 0, from.size());
    return;
  }
  using Arenas = std::pair<const Arena&, const Arena&>;
  void (*const move)(void*) = [](void* data) {
    const std::unique_ptr<Arenas> arenas(static_cast<Arenas*>(data));
    std::memcpy(arenas->first.pointer(0), arenas->second.pointer(0), arenas->second.size());
    arenas->second.set(0);
  };
  gpu::call_in_context("cuLaunchHostFunc", stream_of(site).get(), move, new Arenas(to, from));
}

bool is_plain_bytes(const Selection& selection) {
  return selection.steps.empty() && !selection.is_list && selection.tensors.front().strides.empty();
}

/// An error on its way between the processes.
struct Thrown {
  std::string type{};
  std::string message{};

  friend auto fields(Thrown& t) { return std::tie(t.type, t.message); }

  template <class... Types>
  [[noreturn]] void rethrow_as() const {
    ((type == typeid(Types).name() ? throw Types(message) : void()), ...);
    throw Error(message);
  }
};

}  // namespace

void Posted::wait(Seconds timeout) const {
  const auto thrown = site_->call(
      [](Site& site, std::size_t index, Seconds limit) -> std::optional<Thrown> {
        try {
          kept(site).transfers.at(index).wait(limit);
          return std::nullopt;
        } catch (const Error& error) {
          return Thrown{typeid(error).name(), error.what()};
        }
      },
      index_, timeout);
  if (thrown)
    thrown->rethrow_as<PeerLost, Timeout, Cancelled, Revoked, StillInUse, AccessDenied, Unsupported>();
}

bool Posted::done() const {
  return site_->call([](Site& site, std::size_t index) { return kept(site).transfers.at(index).done(); },
                     index_);
}

bool Posted::cancel() const {
  return site_->call(
      [](Site& site, std::size_t index) { return kept(site).transfers.at(index).cancel(patience); }, index_);
}

void Posted::ask_to_stop() const {
  site_->call(
      [](Site& site, std::size_t index) {
        std::ignore = throws<StillInUse>([&] { kept(site).transfers.at(index).cancel(0s); });
      },
      index_);
}

std::int64_t Posted::nbytes() const {
  return site_->call([](Site& site, std::size_t index) { return kept(site).transfers.at(index).nbytes(); },
                     index_);
}

Lane Posted::lane() const {
  return site_->call([](Site& site, std::size_t index) { return kept(site).transfers.at(index).lane(); },
                     index_);
}

testing::AssertionResult succeeds(const Posted& posted) {
  try {
    posted.wait(patience);
    return testing::AssertionSuccess();
  } catch (const Error& error) {
    return testing::AssertionFailure() << error.what();
  }
}

testing::AssertionResult stays_pending(const Posted& posted) {
  if (auto result = throws<Timeout>([&] { posted.wait(moment); }); !result) return result;
  return testing::AssertionResult(!posted.done()) << "it is done";
}

testing::AssertionResult fails(const Posted& posted) {
  if (succeeds(posted)) return testing::AssertionFailure() << "it succeeded";
  return testing::AssertionResult(posted.done()) << "it never ended";
}

Party::Party(Place place, Memory memory, const Options& options, std::int64_t size, std::uint64_t seed,
             int gpu)
    : site_(place, memory, options, {size, 1, gpu}), model_(random_bytes(size, seed)) {
  site_.call(
      [](Site& site, Memory kind, const Bytes& contents) {
        site.kept = std::make_shared<Kept>(Kept{.memory = kind});
        site.arena.write(0, contents);
      },
      memory, model_);
}

// Memory is freed only once no stream waits, which would block that.
Party::~Party() {
  try {
    if (!site_.thaw_if_alive()) return;
    site_.call([](Site& site) {
      if (kept(site).hold) kept(site).hold->release();
      site.context.close(patience);
      if (kept(site).stream) finish_stream(site);
    });
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

void Party::connect(Party& other) {
  site_.call(
      [](Site& site, const std::string& address) {
        kept(site).peer = site.context.connect(address, {.timeout = patience});
      },
      other.site_.address());
}

void Party::accept() {
  site_.call([](Site& site) { kept(site).peer = site.context.accept(patience); });
}

Posted Party::send(const Selection& message, const How& how) {
  return {site_, site_.call([](Site& site, const auto&... rest) { return post(site, true, rest...); },
                            message, how)};
}

Posted Party::recv(const Selection& buffer, const How& how) {
  return {site_, site_.call([](Site& site, const auto&... rest) { return post(site, false, rest...); },
                            buffer, how)};
}

Posted Party::notify(const std::string& data, const How& how) {
  const auto start = [](Site& site, const std::string& notice, const How& manner) {
    const MessageOptions options = options_for(site, manner);
    return keep(site, kept(site).peer->notify(notice, {options.after.value_or(After{}), options.stream}));
  };
  return {site_, site_.call(start, data, how)};
}

void Party::close() {
  site_.call([](Site& site) { site.context.close(patience); });
}

Bytes Party::bytes(const Selection& selection) const {
  if (!is_plain_bytes(selection)) return reference_of(selection).gather(model_);
  const auto first = model_.begin() + selection.tensors.front().address;
  return {first, first + element_count(selection.shape) * size_of(selection.dtype)};
}

void Party::expect(const Selection& buffer, const Bytes& message) {
  if (is_plain_bytes(buffer)) {
    std::ranges::copy(message, model_.begin() + buffer.tensors.front().address);
    return;
  }
  Reference reference = reference_of(buffer);
  reference.addresses.resize(message.size());
  reference.scatter(message, model_);
}

testing::AssertionResult Party::matches_model() { return same_bytes(site_.read(), model_); }

void Party::set_aside() {
  site_.call([](Site& site) {
    std::optional<Arena>& spare = kept(site).spare;
    const Memory memory = is_on_gpu(kept(site).memory) ? Memory::gpu : Memory::pageable;
    if (!spare) spare.emplace(site.context, memory, ArenaSize{site.arena.size(), 1});
    queue_move(site, *spare, site.arena);
    finish_stream(site);
  });
}

void Party::queue_slow_restore() {
  site_.call([](Site& site) {
    stream_of(site).dawdle();
    queue_move(site, site.arena, kept(site).spare.value());
  });
}

void Party::queue_set_aside() {
  site_.call([](Site& site) { queue_move(site, kept(site).spare.value(), site.arena); });
}

testing::AssertionResult Party::restore() {
  const bool untouched = site_.call([](Site& site) {
    finish_stream(site);
    const bool zeros = site.arena.read() == Bytes(site.arena.size());
    queue_move(site, site.arena, kept(site).spare.value());
    finish_stream(site);
    return zeros;
  });
  if (untouched) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "bytes arrived after the stream had gone on";
}

void Party::hold() {
  site_.call([](Site& site) {
    // A process's first call with a stream loads the kernels, which would wait for the stall.
    site.context.signal().post(1, {.stream = stream_of(site).cuda()}).wait(patience);
    kept(site).hold = std::make_unique<gpu::Stall>(stream_of(site));
  });
}

void Party::release() {
  site_.call([](Site& site) { kept(site).hold->release(); });
}

bool Party::stream_finishes() {
  return site_.call([](Site& site) -> bool { return stream_of(site).finishes(); });
}

bool Party::stream_stays_busy() {
  return site_.call([](Site& site) -> bool { return stream_of(site).stays_busy(); });
}

const Peer& Party::peer() { return kept(site_.site()).peer.value(); }

Transfer Party::transfer(const Posted& posted) { return kept(site_.site()).transfers.at(posted.index()); }

}  // namespace peerlane::test
