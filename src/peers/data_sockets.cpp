#include "peers/data_sockets.hpp"

#include "peerlane/error.hpp"

namespace peerlane::peers {

DataSockets::DataSockets(Roster& roster, Dialler& dialler, os::ThreadPool& threads, os::Duration patience,
                         Serve serve)
    : dialler_(dialler), patience_(patience), serve_(std::move(serve)) {
  roster.on<wire::WantSocket>([this, &threads](const SharedPeer& peer, const wire::WantSocket& wish) {
    threads.submit([this, peer, wish] { dial_for(peer, wish); });
  });
  roster.on<wire::NoSocket>([this](const SharedPeer& peer, const wire::NoSocket& answer) {
    if (const Pending pending = claim({peer.get(), answer.request}))
      pending->settle(wire::from_peer(answer.failure));
  });
}

os::SharedFd DataSockets::open(const SharedPeer& peer, Lane lane) {
  if (peer->terms().endpoints) return dialler_.dial_data(*peer, lane, 0);
  const auto pending = std::make_shared<sync::Promise<os::SharedFd>>();
  Key key;
  {
    const std::lock_guard lock(mutex_);
    key = {peer.get(), ++requests_made_};
    wanted_[key] = pending;
  }
  peer->send(wire::WantSocket{key.second, lane});
  os::poll_until(os::Clock::now() + patience_, [&] { return pending->is_settled() || peer->is_lost(); });
  claim(key);
  peer->throw_if_lost();
  if (!pending->is_settled()) peer->lost_because("it did not open a data connection").raise();
  if (pending->failure()) pending->failure()->raise();
  return pending->value;
}

void DataSockets::arrived(const SharedPeer& peer, const wire::Hello& hello, os::SharedFd socket) {
  if (hello.request == 0) return serve_(peer, hello.lane, std::move(socket));
  if (const Pending pending = claim({peer.get(), hello.request}))
    pending->keep([&] { return std::move(socket); });
}

void DataSockets::dial_for(const SharedPeer& peer, const wire::WantSocket& wish) {
  try {
    serve_(peer, wish.lane, dialler_.dial_data(*peer, wish.lane, wish.request));
  } catch (const Error&) {
    peer->send(wire::NoSocket{wish.request, os::Failure::current()});
  }
}

DataSockets::Pending DataSockets::claim(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto node = wanted_.extract(key);
  return node ? node.mapped() : nullptr;
}

}  // namespace peerlane::peers
