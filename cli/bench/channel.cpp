#include "bench/channel.hpp"

#include <utility>
#include <vector>

#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* doorbell_name = "peerlane bench";
constexpr Seconds patience{10};

Options channel_options(const std::string& listen) {
  Options options = listening_on(listen);
  options.lanes = std::vector{Lane::shm, Lane::tcp};
  options.strict = false;
  options.threads = 1;
  return options;
}

}  // namespace

Options listening_on(const std::string& listen) {
  Options options{.listen = listen};
  if (listen == "local") options.advertise.emplace();
  return options;
}

Channel::Channel(const std::string& listen)
    : context_(channel_options(listen)), doorbell_(context_.allocate({2}, DType::uint8)) {
  doorbell_.select(0, 0).share({.writable = true, .name = doorbell_name});
}

void Channel::accept() { far_doorbell_ = View(context_.accept().open(doorbell_name, patience)); }

void Channel::connect(std::string_view address) {
  far_doorbell_ = View(context_.connect(address).open(doorbell_name, patience));
}

void Channel::send(std::string message) {
  context_.copy(far_doorbell_.value(), doorbell_.select(0, 1), {.notice = std::move(message)}).wait();
}

std::string Channel::receive(TimeLimit timeout) {
  while (std::optional<Event> event = context_.next_event(timeout)) {
    if (event->peer != far_doorbell_.value().peer()) continue;
    if (event->kind == Event::Kind::lost) throw PeerLost("lost the other process: " + event->data);
    return std::move(event->data);
  }
  throw Timeout("the other process did not answer");
}

}  // namespace peerlane::cli
