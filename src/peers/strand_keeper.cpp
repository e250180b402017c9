#include "peers/strand_keeper.hpp"

#include "lanes/rdma/joining.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "peers/rail_plans.hpp"

namespace peerlane::peers {
namespace {

using namespace std::chrono_literals;

/// With room for those that one side has given up and the other not yet.
constexpr std::size_t max_strands = 4 * max_rails;

os::Duration longest_pause(const Rail& rail) { return rail.has_ever_worked() ? 4s : 64s; }

}  // namespace

StrandKeeper::StrandKeeper(const Identity& self, Roster& roster, Dialler& dialler, os::Reactor& reactor,
                           os::ThreadPool& threads)
    : self_(self), roster_(roster), dialler_(dialler), reactor_(reactor), threads_(threads) {
  roster.on_beat([this](const SharedPeer& peer) { tend(peer); });
}

void StrandKeeper::arrived(const SharedPeer& peer, const wire::Hello& hello, const os::SharedSocket& socket) {
  if (peer->cord_.count(hello.lane) >= max_strands)
    throw Unsupported("one peer has too many control connections");
  if (hello.lane == Lane::tcp)
    return roster_.attach(
        peer, std::make_shared<Strand>(socket, Lane::tcp, peer->rails().tcp_rail(hello.interface)));
  if (hello.lane != Lane::rdma || !peer->terms().against_rdma.cause.empty()) wire::throw_malformed();
  threads_.submit([this, peer, socket] {
    try {
      reactor_.post(
          [this, peer, strand = join_queue_pairs(peer, socket, nullptr)] { roster_.attach(peer, strand); });
    } catch (const Error& error) {
      os::log(LogLevel::debug, "peer {} gets no queue pair for messages: {}", peer->name(), error.what());
    }
  });
}

void StrandKeeper::tend(const SharedPeer& peer) {
  if (!peer->terms().is_dialler || peer->terms().distance != route::Distance::network) return;
  const Cord& cord = peer->cord_;
  std::vector<Rail*> rdma_rails;
  for (Rail* rail : peer->rails().all()) {
    if (rail->lane() == Lane::rdma) {
      rdma_rails.push_back(rail);
    } else if ((cord.count(*rail) == 0 || cord.count(Lane::tcp) == 1) && rail->strand_dials.claim()) {
      threads_.submit([this, peer, rail] { dial_tcp(peer, *rail); });
    }
  }
  if (rdma_rails.empty() || cord.count(Lane::rdma) > 0 || !peer->rails().rdma_strand_dials.is_due()) return;
  const std::vector<RailChoice::Duty> duties = RailChoice(std::move(rdma_rails), {}, {}).duties();
  if (duties.empty()) return;
  peer->rails().rdma_strand_dials.claim();
  // One that has not failed, if there is any.
  Rail* rail = std::ranges::min(duties, {}, [](const auto& duty) {
                 return duty.rail->health() == route::RailHealth::due;
               }).rail;
  threads_.submit([this, peer, rail] { dial_rdma(peer, *rail); });
}

void StrandKeeper::dial_tcp(const SharedPeer& peer, Rail& rail) {
  try {
    const os::SharedSocket socket = dialler_.dial_again(peer, {wire::Purpose::strand, Lane::tcp, 0, &rail});
    reactor_.post([this, peer, &rail, strand = std::make_shared<Strand>(socket, Lane::tcp, &rail)] {
      rail.strand_dials.note_success();
      roster_.attach(peer, strand);
    });
  } catch (const Error& error) {
    reactor_.post([peer, &rail, cause = std::string(error.what())] {
      rail.strand_dials.note_failure(longest_pause(rail));
      if (rail.is_cut()) rail.cut(cause);
    });
  }
}

void StrandKeeper::dial_rdma(const SharedPeer& peer, Rail& rail) {
  SharedStrand strand;
  try {
    if (Rail* way = peer->rails().any_tcp_rail()) {
      const os::SharedSocket socket = dialler_.dial_again(peer, {wire::Purpose::strand, Lane::rdma, 0, way});
      try {
        strand = join_queue_pairs(peer, socket, &rail);
        rail.note_working();
      } catch (const Error&) {
        if (!peer->is_lost()) rail.note_failure(os::Failure::current());
      }
    }
  } catch (const Error& error) {
    os::log(LogLevel::debug, "peer {} gets no queue pair for messages: {}", peer->name(), error.what());
  }
  reactor_.post([this, peer, &rail, strand] {
    Backoff& dials = peer->rails().rdma_strand_dials;
    if (!strand) return dials.note_failure(longest_pause(rail));
    dials.note_success();
    roster_.attach(peer, strand);
  });
}

SharedStrand StrandKeeper::join_queue_pairs(const SharedPeer& peer, const os::SharedSocket& socket,
                                            const Rail* rail) const {
  const os::Deadline deadline = os::Clock::now() + self_.peer_timeout;
  const lanes::Transport::End end{rail != nullptr, rail != nullptr ? &rail->plan.ends : nullptr, self_.nics,
                                  peer->shorter_patience(self_.peer_timeout),
                                  [&] { return peer->is_lost() || os::Clock::now() >= deadline; }};
  return std::make_shared<Strand>(lanes::rdma::join(socket, end).connection, Lane::rdma, nullptr);
}

}  // namespace peerlane::peers
