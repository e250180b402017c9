#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "note.hpp"
#include "peerlane/context.hpp"

namespace peerlane::nccl {

/// A note that has come.
struct Mail {
  Note note;
  Peer sender;
  std::string body;
};

/// Sorts a context's events into mailboxes. It has no thread: whoever looks for mail sorts everybody's.
class Switchboard {
 public:
  /// For one thread at a time.
  class Mailbox {
   public:
    /// If it belongs to a peer, it takes no mail from others, and gets a `closed` once that is lost.
    explicit Mailbox(Switchboard& switchboard, const std::optional<Peer>& peer = {});
    Mailbox(const Mailbox&) = delete;
    Mailbox& operator=(const Mailbox&) = delete;
    ~Mailbox();

    Id id() const { return id_; }
    /// Never waits.
    std::optional<Mail> next();

   private:
    Switchboard& switchboard_;
    const Id id_;
  };

  explicit Switchboard(Context& context) : context_(context), doorbell_(context.fileno()) {}

  Id new_id() { return ++ids_given_; }

 private:
  struct Slot {
    std::optional<Peer> peer;
    std::deque<Mail> mail{};
  };

  /// False if there is no event.
  bool sort_one();
  void sort(const Event& event);
  void deliver(Mail mail);

  Context& context_;
  const int doorbell_;
  std::atomic<Id> ids_given_ = 0;
  std::mutex mutex_;
  std::unordered_map<Id, Slot> slots_;
};

/// Gives the failure, if the peer is lost. Its mailboxes then hear of that too.
std::exception_ptr post(const Peer& peer, const Note& note, std::string_view body = {});

}  // namespace peerlane::nccl
