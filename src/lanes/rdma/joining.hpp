#pragma once

// Makes connections. Each has carried a full packet both ways before it is handed out, so a wrong GID or MTU
// shows here. These block, and throw `Error` with the cause.

#include "lanes/rdma/connection.hpp"
#include "lanes/transport.hpp"

namespace peerlane::lanes::rdma {

struct Joined {
  std::shared_ptr<Connection> connection;
  std::string far_port;
};

/// With the other end of an authenticated socket.
Joined join(const os::SharedSocket& socket, const Transport::End& end);

/// Two of this process, from one port to another or to itself.
std::array<std::shared_ptr<Connection>, 2> loop_back(const verbs::Port& from, const verbs::Port& to,
                                                     os::Duration patience);

/// As peers and routes see it.
route::Nic describe(const verbs::Port& port);

}  // namespace peerlane::lanes::rdma
