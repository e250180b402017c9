#pragma once

#include <list>

#include "os/descriptors.hpp"
#include "os/interfaces.hpp"
#include "peers/addresses.hpp"
#include "peers/handshake.hpp"
#include "peers/roster.hpp"

namespace peerlane::peers {

/// Accepts sockets and answers their handshakes, all on the control thread, so a stranger costs one
/// descriptor for a while and no thread.
class Listener {
 public:
  struct Hooks {
    /// Throws unless a token of that share still admits its holder.
    std::function<void(std::uint64_t share)> check_share;
    /// These take a further socket of a peer's, once it is authenticated.
    std::function<void(const SharedPeer&, const wire::Hello&, const os::SharedSocket&)> data_socket;
    std::function<void(const SharedPeer&, const wire::Hello&, const os::SharedSocket&)> strand;
  };

  Listener(const Identity& self, const Options& options, os::Reactor& reactor, Roster& roster);

  void start(Hooks hooks);

  /// The text that lets somebody in: the context's address, or a share's token.
  std::string ticket_for(std::uint64_t share) const;

  /// Only after the control thread has ended.
  void close();

 private:
  struct Visitor {
    os::SharedSocket socket;
    /// Why it will be refused, whatever it says.
    std::string obstacle;
    os::Deadline since = os::Clock::now();
    bool had_a_last_chance = false;
    os::Reactor::Timer patience{};
    wire::FrameReader reader{wire::max_handshake_bytes};
    wire::Hello hello{};
    std::optional<Transcript> transcript{};
  };
  using Visit = std::list<Visitor>::iterator;

  void watch(const os::Fd& listener);
  /// A connection that stays in the backlog would wake this thread without end.
  void pause(const os::Fd& listener);
  void accept_from(const os::Fd& listener);
  void keep_a_spare();
  void receive(os::Fd socket, std::string obstacle = {});
  /// False if none has had its time yet.
  bool dismiss_slowest();
  void read_from(Visit visit);
  void challenge(Visitor& visitor, const wire::Frame& hello);
  wire::Bits128 secret_for(const wire::Hello& hello) const;
  void admit(const Visitor& visitor, const wire::Proof& proof);
  void admit_again(const Visitor& visitor, const wire::Proof& proof);
  Visitor dismiss(Visit visit);

  const Identity& self_;
  os::Reactor& reactor_;
  Roster& roster_;
  Hooks hooks_;
  os::Fd unix_;
  TcpListener tcp_;
  os::Fd spare_ = os::spare_descriptor();
  bool is_short_of_descriptors_ = false;
  const std::uint32_t network_namespace_ = os::network_namespace_id();
  std::list<Visitor> visitors_;  ///< Oldest first.
};

}  // namespace peerlane::peers
