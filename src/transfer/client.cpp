#include "transfer/client.hpp"

#include <fmt/core.h>

#include "lanes/transport.hpp"
#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::transfer {
namespace {

/// False if the owner refused, which fails the work.
bool hear_verdict(Link& link, sync::Work& work) {
  const auto verdict = link.receive<wire::Verdict>();
  if (verdict.failure) work.fail(wire::from_peer(*verdict.failure));
  return !verdict.failure;
}

/// The control connection usually tells why a data connection broke, and may have last notices to deliver.
void give_up(peers::Peer& peer, std::string_view cause) {
  os::poll_until(os::Clock::now() + std::chrono::milliseconds(100), [&] { return peer.is_lost(); });
  peer.drop(fmt::format("a data connection failed: {}", cause));
}

/// Between two GPUs the buffer is the owner's, so that the near GPU crosses the link, as it was tried.
std::optional<Relay> agree_on_relay(Link& link, const Leg& leg) {
  if (!leg.uses_shared_gpu_buffer()) return Relay::propose(link, std::nullopt).relay;
  if (leg.facts.two_gpus) link.send_first(wire::WantBuffer{leg.far_uuid});
  Relay::Attempt attempt = leg.facts.two_gpus
                               ? Relay::accept(link, link.receive_first<wire::RelayBuffer>(), leg.near.gpu)
                               : Relay::propose(link, leg.near.gpu);
  if (!attempt.relay) {
    os::log(LogLevel::warning,
            "a link to peer {} has no shared GPU buffer, so its bytes cross the host and a socket: {}",
            leg.peer->name(), attempt.obstacle);
  }
  return std::move(attempt.relay);
}

}  // namespace

Client::Client(peers::Roster& roster, peers::DataSockets& sockets, os::ThreadPool& threads, int links_a_peer,
               os::Duration patience)
    : sockets_(sockets), threads_(threads), links_a_peer_(links_a_peer), patience_(patience) {
  roster.on_loss([this](const peers::SharedPeer& peer) {
    decltype(lines_)::node_type closed_after_unlocking;
    const std::lock_guard lock(mutex_);
    closed_after_unlocking = lines_.extract(peer.get());
  });
}

void Client::start(const Leg& leg, layout::Range range, const sync::SharedWork& work) {
  using namespace route::thresholds;
  const bool relayed = leg.uses_shared_gpu_buffer();
  const int links = relayed ? std::clamp(links_a_peer_, fewest_relay_links, most_relay_links) : links_a_peer_;
  // Two processes take turns at one GPU, and each turn costs more than a whole buffer's copy.
  const std::uint64_t chunk = relayed ? relay_chunk : layout::chunk_bytes(range.bytes, pipeline_chunk, links);
  const std::lock_guard lock(mutex_);
  leg.peer->throw_if_lost();
  const auto gpus = relayed ? std::optional(std::pair(leg.near.gpu, leg.far.gpu)) : std::nullopt;
  std::shared_ptr<Line>& line = lines_[leg.peer.get()][{leg.choice.lane, gpus}];
  if (!line) line = std::make_shared<Line>();
  // An empty range is one chunk too, so that the owner can refuse it.
  for (std::uint64_t from = 0; from < std::max<std::uint64_t>(range.bytes, 1) && line->workers < links;
       from += chunk) {
    threads_.submit([this, line] { work_on(*line); });
    ++line->workers;
  }
  line->jobs.push_back({{&leg, work, range}, chunk});
}

void Client::work_on(Line& line) {
  std::unique_ptr<Connection> connection;
  while (const std::optional<Chunk> chunk = next_chunk(line, connection)) {
    chunk->work->attempt([&] { move(*chunk, connection); });
    const os::OrderedByPeer after_its_answer{};
  }
}

std::optional<Client::Chunk> Client::next_chunk(Line& line, std::unique_ptr<Connection>& connection) {
  const std::lock_guard lock(mutex_);
  if (line.jobs.empty()) {
    if (connection) line.idle.push_back(std::move(connection));
    --line.workers;
    return std::nullopt;
  }
  if (!connection && !line.idle.empty()) {
    connection = std::move(line.idle.back());
    line.idle.pop_back();
  }
  Job job = std::move(line.jobs.front());
  line.jobs.pop_front();
  Chunk chunk = job.rest;
  if (chunk.range.bytes > job.chunk_bytes) {
    chunk.range.bytes = job.chunk_bytes;
    job.rest.range = {job.rest.range.from + job.chunk_bytes, job.rest.range.bytes - job.chunk_bytes};
    line.jobs.push_back(std::move(job));
  }
  return chunk;
}

void Client::move(const Chunk& chunk, std::unique_ptr<Connection>& connection) {
  const peers::SharedPeer& peer = chunk.leg->peer;
  // It is handed back only if it is still in step.
  std::unique_ptr<Connection> in_use = std::move(connection);
  try {
    if (!in_use) in_use = connect(*chunk.leg);
    if (exchange(chunk, *in_use)) connection = std::move(in_use);
  } catch (const PeerLost& error) {
    // Bytes of a broken put may still be on their way, and must not land on top of a later one's.
    if (in_use) give_up(*peer, error.what());
    peer->throw_if_lost();
    throw;
  } catch (const std::exception& error) {
    chunk.work->fail(os::Failure::current());
    if (in_use && !chunk.leg->is_get())
      peer->drop(fmt::format("a put broke off in mid-chunk: {}", error.what()));
  }
}

Link Client::open_link(const peers::SharedPeer& peer, Lane lane) {
  return {lanes::transport(lane).carry(sockets_.open(peer, lane), lanes::Transport::End::asking), peer,
          patience_};
}

std::unique_ptr<Client::Connection> Client::connect(const Leg& leg) {
  auto connection = std::make_unique<Connection>(Connection{open_link(leg.peer, leg.choice.lane)});
  if (leg.choice.lane == Lane::cuda_ipc) connection->relay = agree_on_relay(connection->link, leg);
  return connection;
}

void Client::ask(const Chunk& chunk, Connection& connection) {
  const Leg& leg = *chunk.leg;
  wire::ChunkRequest request{leg.facts.direction, leg.serial, chunk.range.from, chunk.range.bytes};
  request.use_sms = leg.near.use_sms;
  if (std::exchange(connection.last_transfer, 0) != leg.serial) request.targets = leg.targets;
  connection.link.send(request);
}

bool Client::exchange_through_relay(const Chunk& chunk, Connection& connection) {
  const Leg& leg = *chunk.leg;
  sync::Work& work = *chunk.work;
  if (!leg.is_get()) {
    work.attempt([&] { connection.relay->pack(leg.near, chunk.range); });
    if (work.should_stop()) return true;
  }
  ask(chunk, connection);
  // A put waits even if it is cancelled, so that nothing of it lands after it is done.
  if (leg.is_get() && !connection.link.await(Link::Flow::in, [&] { return work.should_stop(); }))
    return false;
  if (!hear_verdict(connection.link, work)) return true;
  connection.last_transfer = leg.serial;
  if (leg.is_get()) work.attempt([&] { connection.relay->unpack(leg.near, chunk.range); });
  return true;
}

bool Client::exchange(const Chunk& chunk, Connection& connection) {
  if (connection.relay) return exchange_through_relay(chunk, connection);
  const Leg& leg = *chunk.leg;
  sync::Work& work = *chunk.work;
  Link& link = connection.link;
  ask(chunk, connection);
  if (leg.is_get()) {
    const copier::Stop stop = [&] { return work.should_stop(); };
    if (!link.await(Link::Flow::in, stop)) return false;
    if (!hear_verdict(link, work)) return true;
    if (link.move(Link::Flow::in, leg.near, chunk.range, stop) < chunk.range.bytes) return false;
    if (!link.await(Link::Flow::in, stop)) return false;
  } else {
    // A put finishes its chunk even if it is cancelled, so that nothing of it lands after it is done.
    link.move(Link::Flow::out, leg.near, chunk.range, [&] { return leg.peer->is_lost(); });
    leg.peer->throw_if_lost();
  }
  if (hear_verdict(link, work)) connection.last_transfer = leg.serial;
  return true;
}

}  // namespace peerlane::transfer
