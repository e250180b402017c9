#pragma once

#include "os/thread_pool.hpp"
#include "peers/handshake.hpp"

namespace peerlane::peers {

/// The dialling end of one handshake. It blocks, and throws `PeerLost` if the context is not there.
class Call {
 public:
  struct Wish {
    wire::Hello hello;
    wire::Bits128 secret{};
    /// Any thread may ask it, even after the call has ended.
    std::function<bool()> give_up;
    /// Runs now and then on the caller's thread, while it waits.
    os::Task idle = [] {};
    std::string source{};

    /// Both of those, for the caller's thread.
    std::function<bool()> while_waiting() const {
      return [idle = idle, give_up = give_up] { return idle(), give_up(); };
    }
  };

  /// These have the listener prove that it knows the secret.
  Call(os::Fd socket, const Wish& wish);
  /// Tries the endpoints side by side, so that an unreachable one costs no time. If none answers, the error
  /// lists them.
  static std::unique_ptr<Call> first_answered(std::span<const os::Endpoint> endpoints, const Wish& wish,
                                              os::ThreadPool& threads);

  const os::SharedSocket& socket() const { return socket_; }
  /// Numeric, and only of a call that `first_answered` made.
  const os::Endpoint& reached() const { return reached_; }
  const wire::Challenge& challenge() const { return challenge_; }
  const Transcript& transcript() const { return *transcript_; }

  /// Fills in the proof itself.
  wire::Welcome prove(wire::Proof proof);

 private:
  class Race;

  template <class Answer>
  Answer exchange(const wire::Frame& question);

  os::SharedSocket socket_;
  std::function<bool()> give_up_;
  bool encrypts_;
  os::Endpoint reached_;
  wire::Challenge challenge_;
  std::optional<Transcript> transcript_;
};

}  // namespace peerlane::peers
