#pragma once

#include <deque>

#include "at_exit.hpp"
#include "connection.hpp"
#include "forwarder.hpp"

namespace peerlane::nccl {

class Sender final : public Connection {
 public:
  /// Greets a listener, and does not wait for its answer.
  Sender(std::shared_ptr<Network> network, const Peer& peer, Id listener);
  ~Sender() override;

  /// Null if the message cannot go yet. An empty one needs no registration.
  Request* send(void* data, std::size_t bytes, const Registration* registration);

 private:
  struct Message {
    Buffer buffer;
    const Registration* registration;
  };

  void advance(Request& request) override;
  void read_mail();

  Request* send_where_wanted(const Message& message, const Note& wish);
  Request* run_ahead(const Message& message);
  /// Sends it to the note's offset, with the batch or by the forwarder. The note follows it.
  Request* put(const Message& message, Id share, Note note);
  /// Null if it should go from where it is.
  Request* try_to_forward(const Message& message, const View& destination, const Note& note);
  void start_batch_if_due();
  void start_batch();
  /// For what is done once its note has gone.
  Request* send_note(const Message& message, Note note, std::string_view body);

  // These two are for any thread.
  void name_route(const Transfer& put);
  /// Sends count as done while they are on the way, and the process may exit next.
  void await_arrivals();

  /// Null while it is being opened.
  const View* far_memory(Id share);

  std::uint64_t sent_ = 0;
  /// For the messages from `sent_` on.
  std::deque<Note> wishes_;
  std::unordered_map<Id, View> opened_;
  Batch batch_;
  std::vector<Request*> batched_;
  std::atomic<bool> has_named_route_ = false;
  Forwarder forwarder_;

  Id spool_ = 0;
  std::uint64_t spool_bytes_ = 0;
  std::uint64_t spool_filled_ = 0;
  std::uint64_t spool_freed_ = 0;

  AtExit at_exit_{[this] { await_arrivals(); }};  // Last, so that it ends first.
};

}  // namespace peerlane::nccl
