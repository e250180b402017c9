#pragma once

// How a chunk crosses a link, at both its ends. These two carry the bytes in the channel, and a lane that has
// a better way derives from them. wire/data_messages.hpp has the order of the messages.

#include "transfer/serving/chunk.hpp"
#include "transfer/serving/link.hpp"
#include "transfer/serving/served_view.hpp"

namespace peerlane::transfer {

/// A NIC cannot do its part, and nothing has moved. Another rail may.
class RailUnusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Asker {
 public:
  explicit Asker(Link& link) : link_(link) {}
  Asker(const Asker&) = delete;
  Asker& operator=(const Asker&) = delete;
  virtual ~Asker() = default;

  /// Moves a chunk, or fails its work. False if the link is left out of step, and must be dropped. If it
  /// throws, bytes of a put may still be on their way.
  virtual bool exchange(const Chunk& chunk);

 protected:
  void ask(const Chunk& chunk, wire::Carriage carriage = wire::Carriage::in_channel);
  /// False if the owner refused, which fails the work.
  bool hear_verdict(sync::Work& work);
  /// The owner then remembers its views, until the next request.
  void note_served(const Leg& leg) { last_transfer_ = leg.serial; }

  Link& link_;

 private:
  std::uint64_t last_transfer_ = 0;
};

class Answerer {
 public:
  Answerer(Link& link, const shares::Shelf& shelf) : link_(link), shelf_(shelf) {}
  Answerer(const Answerer&) = delete;
  Answerer& operator=(const Answerer&) = delete;
  virtual ~Answerer() = default;

  /// Takes one request from the link. Throws `PeerLost` if that broke, or had to be broken for a revocation.
  virtual void answer_next();

 protected:
  virtual void answer(const wire::ChunkRequest& request);
  /// Checks the request. `view` may be touched while the result is held.
  ServedView::Passes admit(const wire::ChunkRequest& request);
  const ServedView& view() const { return *view_; }

  Link& link_;

 private:
  const shares::Shelf& shelf_;
  std::optional<ServedView> view_;
};

}  // namespace peerlane::transfer
