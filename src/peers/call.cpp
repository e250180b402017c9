#include "peers/call.hpp"

#include <fmt/core.h>

#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::peers {

using namespace std::chrono_literals;

/// Each try has a thread, since a host's name may take long to look up.
class Call::Race : public std::enable_shared_from_this<Race> {
 public:
  Race(Wish wish, os::ThreadPool& threads) : wish_(std::move(wish)), threads_(threads) {}

  void enter(const os::Endpoint& endpoint) {
    const std::lock_guard lock(mutex_);
    threads_.submit(
        [self = shared_from_this(), endpoint, entry = causes_.size()] { self->run(endpoint, entry); });
    causes_.emplace_back(os::printable(to_string(endpoint)), "no answer");
    ++running_;
  }

  std::unique_ptr<Call> winner() {
    std::unique_lock lock(mutex_);
    while (!winner_ && !refusal_ && running_ > 0 && !wish_.give_up()) {
      if (changed_.wait_for(lock, 20ms) == std::cv_status::no_timeout) continue;
      lock.unlock();
      wish_.idle();
      lock.lock();
    }
    is_over_ = true;
    if (winner_) return std::move(winner_);
    if (refusal_) refusal_->raise();
    std::string tried;
    for (const auto& [endpoint, cause] : causes_) {
      if (!cause.empty()) tried += fmt::format("{}{}: {}", tried.empty() ? "" : "; ", endpoint, cause);
    }
    throw PeerLost(tried.empty() ? "it does not listen on TCP" : tried);
  }

 private:
  void run(const os::Endpoint& endpoint, std::size_t entry) {
    std::unique_ptr<Call> call;
    os::Failure failure{os::Failure::Kind::peer_lost, ""};
    try {
      if (os::IpAddress::parse(endpoint.host)) {
        call = dial(endpoint);
      } else {
        for (const std::string& host : os::numeric_hosts(endpoint.host)) enter({host, endpoint.port});
      }
    } catch (const std::exception&) {
      failure = os::Failure::current();
    }
    const bool is_refusal =
        failure.kind == os::Failure::Kind::access_denied || failure.kind == os::Failure::Kind::unsupported;
    const std::lock_guard lock(mutex_);
    causes_[entry].second = failure.message;
    if (is_refusal && !refusal_) refusal_ = failure;
    if (!winner_ && !is_over_) winner_ = std::move(call);
    --running_;
    changed_.notify_all();
  }

  std::unique_ptr<Call> dial(const os::Endpoint& endpoint) {
    Wish wish = wish_;
    wish.give_up = [this] { return is_over_ || wish_.give_up(); };
    wish.idle = [] {};
    auto call = std::make_unique<Call>(os::connect_tcp(endpoint, wish.give_up, wish.source), wish);
    call->give_up_ = wish_.while_waiting();
    call->reached_ = endpoint;
    return call;
  }

  const Wish wish_;
  os::ThreadPool& threads_;
  std::atomic<bool> is_over_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  int running_ = 0;
  std::vector<std::pair<std::string, std::string>> causes_;
  std::unique_ptr<Call> winner_;
  std::optional<os::Failure> refusal_;
};

template <class Answer>
Answer Call::exchange(const wire::Frame& question) {
  wire::send_whole(*socket_, question);
  wire::Frame frame;
  try {
    frame = wire::await_frame(*socket_, give_up_);
    if (frame.type != wire::Type::refusal) return wire::from_frame<Answer>(frame);
  } catch (const Error& error) {
    // Also when something else listens there by now.
    throw PeerLost(error.what());
  }
  wire::from_frame<wire::Refusal>(frame).failure.raise();
}

Call::Call(os::Fd socket, const Wish& wish)
    : socket_(std::make_shared<os::Socket>(std::move(socket))),
      give_up_(wish.while_waiting()),
      encrypts_(wish.hello.encrypts && !os::unix_peer(socket_->fd())) {
  wire::Hello hello = wish.hello;
  hello.nonce = wire::random_bits();
  const wire::Frame frame = wire::to_frame(hello);
  challenge_ = exchange<wire::Challenge>(frame);
  if (!wire::same_proof(challenge_.proof,
                        transcript_.emplace(wish.secret, frame, challenge_).listener_proof()))
    throw AccessDenied("the secret in this token or address is not the one that the peer gave out");
}

std::unique_ptr<Call> Call::first_answered(std::span<const os::Endpoint> endpoints, const Wish& wish,
                                           os::ThreadPool& threads) {
  const auto race = std::make_shared<Race>(wish, threads);
  for (const os::Endpoint& endpoint : endpoints) race->enter(endpoint);
  return race->winner();
}

wire::Welcome Call::prove(wire::Proof proof) {
  // Whatever the listener has said: one that does not encrypt gets nothing more in clear.
  if (encrypts_) socket_->start_tls(transcript_->tls_key(), os::Tls::Role::client);
  while (!socket_->is_ready()) {
    if (give_up_()) throw PeerLost("no answer to the handshake");
    socket_->wait(os::ByteStream::Flow::in, os::Clock::now() + 20ms);
  }
  proof.proof = transcript_->dialler_proof();
  return exchange<wire::Welcome>(wire::to_frame(proof));
}

}  // namespace peerlane::peers
