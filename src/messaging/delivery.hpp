#pragma once

// What happens once a receive has met its envelope.

#include <map>
#include <mutex>

#include "messaging/envelope_ring.hpp"
#include "messaging/message.hpp"

namespace peerlane::messaging {

struct Arrival {
  wire::Envelope envelope;
  std::weak_ptr<peers::Peer> from;
  /// Whose flags a parcel may name.
  std::shared_ptr<EnvelopeRing> ring;
};

struct Receive final : Message {
  using Message::Message;
  Receive(const Receive&) = delete;
  Receive& operator=(const Receive&) = delete;
  ~Receive();

  sync::Prerequisites after;
  /// Nothing stands between a letter and the buffer, if that is in host memory.
  bool is_ready = false;
  /// Who is told how it ended, and of which envelope.
  std::weak_ptr<peers::Peer> answer_to;
  std::uint64_t serial = 0;
};

using SharedReceive = std::shared_ptr<Receive>;

/// A part of a peer's outbox that kernels on that GPU can read.
struct MappedOutbox {
  /// Of an earlier message from it.
  std::shared_ptr<const transfer::Itinerary> itinerary;
  int gpu = 0;
  layout::Address address = 0;
  std::uint64_t bytes = 0;
};

/// Moves the messages of one peer into their buffers. It may call the driver.
class Courier : public std::enable_shared_from_this<Courier> {
 public:
  explicit Courier(const Services& services) : services_(services) {}

  /// With a stream, the receive has no passage yet, and may need none.
  void deliver(const SharedReceive& receive, Arrival arrival, const cuda::CallerStream* stream = nullptr);

  /// The gate for a receive whose message is not known yet.
  static streams::Steps steps_for(const Posting& posting, int gpu);

  void forget_outboxes();

 private:
  struct KnownOutbox {
    shares::Opener::Result share;
    std::optional<MappedOutbox> mapped{};
  };

  void deliver_or_throw(const SharedReceive& receive, Arrival arrival, const cuda::CallerStream* stream);
  void fetch(const SharedReceive& receive, const Arrival& arrival, const wire::Parcel& parcel,
             const shares::Opener::Result& share, const cuda::CallerStream* stream);
  void stop_stream(Receive& receive, const cuda::CallerStream* stream) const;
  transfer::Prepared prepare(const Receive& receive, const shares::View& source, bool use_sms) const;
  std::optional<KnownOutbox> known_outbox(const peers::SharedPeer& owner, std::uint64_t share);
  void remember_outbox(KnownOutbox outbox);

  Services services_;
  std::mutex mutex_;
  std::map<std::uint64_t, KnownOutbox> outboxes_;
};

}  // namespace peerlane::messaging
