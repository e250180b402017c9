#pragma once

// What happens once a receive has met its envelope.

#include <map>
#include <mutex>

#include "messaging/envelope_ring.hpp"
#include "messaging/mapped_outbox.hpp"
#include "messaging/message.hpp"

namespace peerlane::messaging {

struct Arrival {
  wire::Envelope envelope;
  std::weak_ptr<peers::Peer> from;
  /// Whose flags a parcel may name.
  std::shared_ptr<EnvelopeRing> ring;
};

struct Receive : Message {
  using Message::Message;
  Receive(const Receive&) = delete;
  Receive& operator=(const Receive&) = delete;
  ~Receive();

  /// From here on, a parcel's sender is answered however this ends.
  void take_on(const Arrival& arrival);

  sync::Prerequisites after;
  /// Nothing stands between a letter and the buffer, if that is in host memory.
  bool is_ready = false;
  /// Who is told how it ended, and of which envelope.
  std::weak_ptr<peers::Peer> answer_to;
  std::uint64_t serial = 0;
};

using SharedReceive = std::shared_ptr<Receive>;

/// Moves the messages of one peer into their buffers. It may call the driver.
class Courier : public std::enable_shared_from_this<Courier> {
 public:
  explicit Courier(const Services& services) : services_(services) {}

  /// The receive has taken it on. With a stream, it has no passage yet, and may need none.
  void deliver(const SharedReceive& receive, Arrival arrival, const cuda::CallerStream* stream = nullptr);

  /// The gate for a receive whose message is not known yet.
  static streams::Steps steps_for(const Posting& posting, int gpu);

  /// Null unless a stream has fetched from it before, and still may. It makes no driver call.
  std::shared_ptr<const HeldOutbox> hold_outbox(const peers::Peer& owner, std::uint64_t share);
  void forget_outboxes();

 private:
  struct KnownOutbox {
    shares::Opener::Result share;
    std::optional<MappedOutbox> mapped{};
    std::weak_ptr<const HeldOutbox> held{};
  };

  void deliver_or_throw(const SharedReceive& receive, Arrival arrival, const cuda::CallerStream* stream);
  void fetch(const SharedReceive& receive, const Arrival& arrival, const wire::Parcel& parcel,
             const shares::Opener::Result& share, const cuda::CallerStream* stream);
  void stop_stream(Receive& receive, const cuda::CallerStream* stream) const;
  transfer::Prepared prepare(const Receive& receive, const shares::View& source,
                             route::SmLimit senders) const;
  shares::Opener::Result known_outbox(const peers::SharedPeer& owner, std::uint64_t share);
  void remember_outbox(KnownOutbox outbox);

  Services services_;
  std::mutex mutex_;
  std::map<std::uint64_t, KnownOutbox> outboxes_;
};

}  // namespace peerlane::messaging
