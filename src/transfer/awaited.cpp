#include "transfer/awaited.hpp"

#include <fmt/core.h>

#include "transfer/planning/itinerary.hpp"

namespace peerlane::transfer {
namespace {

std::string describe(const peers::Peer* peer) {
  if (peer == nullptr || peer->is_lost()) return "a peer that is lost";
  return peer->describe();
}

std::string describe_bytes(const Itinerary* itinerary) {
  if (itinerary == nullptr || itinerary->legs.empty()) return "its last step";
  const Leg& leg = itinerary->legs.front();
  std::string text =
      fmt::format("its {} bytes to move on {}", itinerary->bytes, to_string(itinerary->lane()));
  if (leg.peer) text += fmt::format(" {} {}", leg.is_get() ? "from" : "to", describe(leg.peer.get()));
  if (itinerary->peers.size() > 1) text += fmt::format(" and {} more", itinerary->peers.size() - 1);
  return text;
}

}  // namespace

std::string describe(const Awaited& awaited, const Itinerary* itinerary) {
  const std::string peer = describe(awaited.peer.lock().get());
  switch (awaited.kind) {
    case Awaited::Kind::transfers:
      return "the transfers that it is ordered after";
    case Awaited::Kind::gpu_work:
      return "the GPU work that it is ordered after";
    case Awaited::Kind::sending_stream:
      return "the sender's stream to get to the send";
    case Awaited::Kind::stream:
      return "its stream to get to it, and through it";
    case Awaited::Kind::turn:
      return "the earlier messages of its tag";
    case Awaited::Kind::signal:
      return fmt::format("the signal to reach {}", awaited.number);
    case Awaited::Kind::message:
      return fmt::format("a message with tag {} from {}", awaited.number, peer);
    case Awaited::Kind::credit:
      return fmt::format("earlier messages to {} to go or be received; its own tag is {}", peer,
                         awaited.number);
    case Awaited::Kind::receive:
      return fmt::format("{} to receive a message with tag {}", peer, awaited.number);

    case Awaited::Kind::bytes:
      break;
  }
  return describe_bytes(itinerary);
}

}  // namespace peerlane::transfer
