#pragma once

#include <list>

#include "network.hpp"

namespace peerlane::nccl {

class Connection;

struct Registration {
  Buffer buffer;
  Region region;
  /// Of a receiver's, the share that its sender writes to.
  Id share = 0;

  /// Where some of its bytes begin. Throws `std::out_of_range` unless it has them all.
  std::int64_t offset_of(const void* data, std::size_t bytes) const;
};

/// A send or a receive.
struct Request {
  Connection* connection = nullptr;
  /// Of a receive, the room at first, and the message once it is done.
  Buffer buffer{};
  bool is_done = false;
  /// What it waits for, if anything: its put, or its copy into a tray or out of the spool.
  std::optional<Transfer> put{};
  Porters::Ticket copy{};
};

/// Says that a message is longer than its receive.
std::string misfit(std::size_t message_bytes, std::size_t room);

/// One end of a one-way connection. NCCL registers memory from one thread while another moves messages.
class Connection {
 public:
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  virtual Registration register_memory(const Buffer& buffer);
  virtual void deregister_memory(const Registration& registration);

  /// Gives the message's size once it is done, and then destroys the request.
  std::optional<std::size_t> test(Request& request);

 protected:
  Connection(std::shared_ptr<Network> network, const Peer& peer, Id far_end);

  /// Sets `is_done` if it is. Throws if it has failed.
  virtual void advance(Request& request) = 0;

  bool has_room() const;
  Request& add_request(const Buffer& buffer);

  Note addressed(Note note) const;
  std::exception_ptr tell(const Note& note, std::string_view body = {}) const;
  /// Tells the other end, unless one of the two has closed before.
  void hang_up(std::string_view cause) noexcept;
  /// For any thread.
  void tell_of_leaving(std::string_view cause) const;

  /// Makes one of the process's copies, unless the request's own is done. Gives whether that is done now.
  bool help_copy(const Request& request);

  /// Keeps a `closed` to itself.
  std::optional<Mail> next_mail();
  void throw_if_closed() const;

  const std::shared_ptr<Network> network_;
  const Peer peer_;
  /// A sender learns it when it is accepted.
  Id far_end_;
  std::list<Request> requests_;

 private:
  Switchboard::Mailbox mailbox_;
  std::optional<std::string> why_closed_;
};

}  // namespace peerlane::nccl
