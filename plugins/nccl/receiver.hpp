#pragma once

#include <deque>
#include <map>

#include "connection.hpp"
#include "spool.hpp"

namespace peerlane::nccl {

class Receiver final : public Connection {
 public:
  /// Accepts a sender's `hello`.
  Receiver(std::shared_ptr<Network> network, const Mail& hello);
  ~Receiver() override;

  Registration register_memory(const Buffer& buffer) override;
  void deregister_memory(const Registration& registration) override;

  /// Null if too many are in flight. One without room needs no registration.
  Request* receive(void* data, std::size_t bytes, const Registration* registration);

 private:
  void advance(Request& request) override;
  void read_mail();
  void unpack_what_has_come();
  /// Brings the message into its receive, or has the porters do so.
  void unpack(Request& request, const Mail& mail);
  void tell_with_room(Note note);

  std::uint64_t completed_ = 0;
  /// The messages that are in their receives, or with the porters.
  std::uint64_t unpacked_ = 0;
  /// The receives from `completed_` on.
  std::deque<Request*> waiting_;
  /// By their numbers, since puts overtake each other.
  std::map<std::uint64_t, Mail> arrived_;

  std::optional<Spool> spool_;
  std::uint64_t spool_freed_ = 0;
  std::uint64_t spool_told_ = 0;
};

}  // namespace peerlane::nccl
