// A stream of frames, each decoded by its type, and what is worked out from them without a context. The first
// byte is how many of the others arrive at a time.

#include <map>

#include "channels/messages.hpp"
#include "fuzz/view_checks.hpp"
#include "unit/sample_messages.hpp"

namespace peerlane::fuzz {
namespace {

class Trickle final : public os::ByteStream {
 public:
  Trickle(std::string_view bytes, std::size_t at_a_time) : rest_(bytes), at_a_time_(at_a_time) {}

  std::string_view rest() const { return rest_; }

  std::size_t receive_some(std::span<const iovec> buffers, os::SharedFd*) override {
    is_dry_ = !is_dry_;
    const std::size_t wanted = is_dry_ ? 0 : std::min(at_a_time_, buffers[0].iov_len);
    const std::size_t count = rest_.copy(static_cast<char*>(buffers[0].iov_base), wanted);
    rest_.remove_prefix(count);
    return count;
  }

  std::size_t send_some(std::span<const iovec>, const os::Fd*) override { return 0; }
  bool wait(Flow, os::Deadline) override { return true; }
  const os::Fd& fd() const override { return none_; }
  bool has_read_ahead() const override { return true; }
  void shut() override {}

 private:
  std::string_view rest_;
  std::size_t at_a_time_;
  bool is_dry_ = true;
  os::Fd none_;
};

void check(const os::Failure& failure) {
  require_printable(failure.message);
  accepts<Error>([&] { failure.raise(); });
}

void check(const std::optional<os::Failure>& failure) {
  if (failure) check(*failure);
}

void check(const std::vector<route::Nic>& nics) {
  for (const route::Nic& nic : nics) require_printable(nic.name + nic.place.pci_path);
  constexpr std::size_t few = 4;
  const std::span some = std::span(nics).first(std::min(nics.size(), few));
  const std::vector<route::Rail> rails = route::pair_ports(some, some);
  std::vector<const route::Rail*> all;
  all.reserve(rails.size());
  for (const route::Rail& rail : rails) all.push_back(&rail);
  const os::Place memory = nics.empty() ? os::Place() : nics.back().place;
  require(route::rank_rails(all, memory, memory).size() == rails.size(), "each rail has a rank");
}

/// `recoded` decodes a message, and encodes it again.
bool decodes(std::string_view body, std::string (*recoded)(std::string_view)) {
  std::string again;
  if (!accepts<Error>([&] { again = recoded(body); })) return false;
  require(recoded(again + "a later field") == again, "a message survives encoding");
  require(again.empty() || !accepts<Error>([&] { recoded(again.substr(0, again.size() - 1)); }),
          "a message that is cut short is refused");
  return true;
}

/// Keeps what later frames refer to.
class Receiver {
 public:
  template <class Message>
  void take(std::string_view body) {
    if (!decodes(body, [](std::string_view bytes) { return wire::encode(wire::decode<Message>(bytes)); }))
      return;
    const auto message = wire::decode<Message>(body);
    if constexpr (requires { message.failure; }) check(message.failure);
    if constexpr (requires { message.introduction; }) check(message.introduction.ports);
    if constexpr (requires { message.lane; })
      require(message.lane <= route::all_lanes.back(), "a lane is known");
    use(message);
  }

 private:
  void use(const auto&) {}
  static void use(const wire::Welcome& welcome) { check(welcome.interfaces); }
  static void use(const wire::Admission& admission) { require_printable(admission.remark); }
  static void use(const wire::QueuePairOffer& offer) { require_printable(offer.port + offer.from_port); }

  void use(const wire::Region& region) {
    require_printable(region.obstacle + region.domain + region.place.pci_path);
    regions_[region.id] = region.segments;
  }

  void use(const wire::Opened& opened) {
    for (const wire::Opened::Entry& entry : opened.entries)
      open_view(entry.selection, regions_[entry.region]);
  }

  static void use(const wire::ChunkRequest& request) {
    const Tensor tensor{reinterpret_cast<void*>(test::sample_address), {128}, DType::uint8};
    const layout::Described shared = layout::describe({&tensor, 1}, false);
    wire::check_servable(request.targets);
    for (const wire::Target& target : request.targets) serve_view(shared, target);
  }

  void use(const wire::Envelope& envelope) {
    take<wire::Parcel>(envelope.body);
    take<channels::Hello>(envelope.body);
    take<channels::Ready>(envelope.body);
    take<channels::Goodbye>(envelope.body);
  }

  std::map<std::uint64_t, layout::Segments> regions_;
};

void dispatch(const wire::Frame& frame, Receiver& receiver) {
  using Takers = std::map<wire::Type, void (Receiver::*)(std::string_view)>;
  static const Takers takers = test::with_sample_messages([]<class... Messages>(const Messages&...) {
    return Takers{{Messages::type, &Receiver::take<Messages>}...};
  });
  if (const auto taker = takers.find(frame.type); taker != takers.end())
    (receiver.*taker->second)(frame.body);
}

}  // namespace

void try_input(std::string_view input) {
  if (input.empty()) return;
  Trickle stream(input.substr(1), 1 + static_cast<std::uint8_t>(input.front()));
  // The higher limit is slow, since a header makes room for a megabyte.
  wire::FrameReader reader(input.front() == 0 ? wire::max_frame_bytes : wire::max_handshake_bytes);
  Receiver receiver;
  for (std::string_view start = stream.rest(); !stream.rest().empty();) {
    std::optional<wire::Frame> frame;
    if (!accepts<Error>([&] { frame = reader.read(stream); })) return;
    const std::string_view consumed = start.substr(0, start.size() - stream.rest().size());
    require(frame ? frame->on_the_wire() == consumed : reader.received() == consumed.size(),
            "a frame is what was read");
    if (!frame) continue;
    start = stream.rest();
    dispatch(*frame, receiver);
  }
}

std::vector<std::string> seeds() {
  const std::string region = wire::to_frame(test::sample_region()).on_the_wire();
  std::vector<std::string> all;
  for (const wire::Frame& frame : test::sample_frames())
    all.push_back("\x7f" + (frame.type == wire::Type::opened ? region : "") + frame.on_the_wire());
  return all;
}

}  // namespace peerlane::fuzz
