#pragma once

// A stream capture, from its beginning to its end. All of this needs the machine's lock.

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <thread>

#include "api.hpp"
#include "stream.hpp"

namespace peerlane::sim {

class Capture {
 public:
  /// The nodes that a stream's next one depends on.
  using Frontier = std::set<std::size_t>;

  static void begin(const Stream& origin, CUstreamCaptureMode mode);
  /// The capture that `stream` takes part in, or null.
  static std::shared_ptr<Capture> of(const Stream& stream);
  /// True if `stream` is the legacy stream and cannot be used, since a blocking stream is capturing.
  static bool shuts_out(const Stream& stream);

  // Each of these invalidates the captures that forbid the call in progress, and then refuses it.
  static void check_unsafe_call(std::string_view name);
  static void check_legacy_use(const Stream& stream);
  static void check_synchronisation(const Stream& stream);
  static void check_synchronisation(const Gpu& gpu);

  /// Ends the capture, even where it throws because the graph is not valid.
  CUgraph end(const Stream& stream);
  void add(const Stream& stream, Operation operation);
  /// Makes `stream` depend on those nodes, and draws it into the capture.
  void join(const Stream& stream, const Frontier& nodes);
  [[nodiscard]] Frontier frontier(const Stream& stream) const;

  void invalidate(std::string_view cause);
  [[noreturn]] void refuse(std::string_view cause, CUresult result);

  [[nodiscard]] CUstreamCaptureStatus status() const { return status_; }
  [[nodiscard]] std::uint64_t id() const { return reinterpret_cast<std::uint64_t>(graph_); }
  [[nodiscard]] CUgraph graph() const { return graph_; }

 private:
  struct Branch {
    std::size_t index;
    Frontier frontier;
  };

  Capture(const Stream& origin, CUstreamCaptureMode mode);
  void require_valid() const;
  [[nodiscard]] bool has_blocking_stream(const Gpu& gpu) const;
  [[nodiscard]] bool forbids_unsafe_calls() const;
  [[nodiscard]] bool is_joined() const;

  std::shared_ptr<const Stream> origin_;
  CUstreamCaptureMode mode_;
  std::thread::id thread_ = std::this_thread::get_id();
  CUgraph graph_;
  CUstreamCaptureStatus status_ = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  std::map<std::shared_ptr<const Stream>, Branch> branches_;
};

}  // namespace peerlane::sim
