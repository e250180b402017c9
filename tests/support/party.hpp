#pragma once

// One end of an exchange of messages, behind one interface whichever process it is in.

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "support/link.hpp"

namespace peerlane::test {

/// A transfer that a `Party` started.
class Posted {
 public:
  Posted(FarSite& site, std::size_t index) : site_(&site), index_(index) {}

  /// These act as `Transfer`'s do, and throw the same types.
  void wait(Seconds timeout) const;
  bool done() const;
  bool cancel() const;
  /// `cancel`, without waiting for it to be done.
  void ask_to_stop() const;
  std::int64_t nbytes() const;
  Lane lane() const;

  std::size_t index() const { return index_; }

 private:
  FarSite* site_;
  std::size_t index_;
};

testing::AssertionResult succeeds(const Posted& posted);
testing::AssertionResult stays_pending(const Posted& posted);
/// With any error. A transfer that never ends has not failed.
testing::AssertionResult fails(const Posted& posted);

template <class Expected>
testing::AssertionResult fails_with(const Posted& posted, const std::vector<std::string>& words = {}) {
  return throws<Expected>([&] { posted.wait(patience); }, words);
}

/// How a party sends or receives.
struct How {
  std::int64_t tag = 0;
  bool on_stream = false;
  std::optional<int> max_sms{};
  /// As a plain tensor. The selection must then be one tensor, with no steps.
  bool as_tensor = false;
  /// The `index` of an earlier transfer of the same party.
  std::optional<std::size_t> after{};
};

/// A site with one peer, one slab of random bytes, a model of what that should hold, and a stream.
class Party {
 public:
  Party(Place place, Memory memory, const Options& options, std::int64_t size, std::uint64_t seed,
        int gpu = 0);
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  ~Party();

  void connect(Party& other);
  void accept();

  Posted send(const Selection& message, const How& how = {});
  Posted recv(const Selection& buffer, const How& how = {});
  Posted notify(const std::string& data, const How& how = {});
  void close();

  /// What the model holds there.
  Bytes bytes(const Selection& selection) const;
  /// Puts a message into the first bytes of a buffer of the model.
  void expect(const Selection& buffer, const Bytes& message);
  testing::AssertionResult matches_model();

  // Work on the stream that shows a missing dependency as wrong bytes. Only `queue_...` may be called while
  // a stream waits for a message, since a real GPU may then hold up other work.

  /// Moves the slab's bytes to a spare one, and leaves zeros.
  void set_aside();
  /// Brings them back, late.
  void queue_slow_restore();
  /// Sets them aside again.
  void queue_set_aside();
  /// Waits for the stream, and brings the bytes back. Fails if any byte came after they were set aside.
  testing::AssertionResult restore();

  /// Keeps the stream's later work from running, until `release`.
  void hold();
  void release();
  bool stream_finishes();
  bool stream_stays_busy();

  FarSite& site() { return site_; }
  /// These only in `Place::this_process`.
  Context& context() { return site_.site().context; }
  View view(const Selection& selection) { return site_.site().view(selection); }
  const Peer& peer();
  Transfer transfer(const Posted& posted);

 private:
  FarSite site_;
  Bytes model_;
};

}  // namespace peerlane::test
