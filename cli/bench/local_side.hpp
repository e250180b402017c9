#pragma once

#include <optional>
#include <string>
#include <utility>

#include "bench/busy_work.hpp"
#include "bench/side.hpp"

namespace peerlane::cli {

/// A side in this process.
class LocalSide final : public Side {
 public:
  /// `listen` is that of each context it makes.
  explicit LocalSide(std::string listen = "local") : listen_(std::move(listen)) {}

  Machine describe(std::optional<Device> device) override { return describe_machine(device); }
  Network describe_network() override { return discover_network(); }
  void prepare(const Assignment& assignment) override;
  void release() override { prepared_.reset(); }
  void fill(std::uint64_t seed) override { prepared_.value().pool.fill(seed); }
  void verify(const Expected& expected) override { prepared_.value().pool.verify(expected); }
  std::string share(const BlockIds& blocks) override;
  RailTallies rails() override { return context().stats().rails; }
  SocketOffer serve_bare_sockets(const std::vector<std::string>& interfaces) override;
  void keep_busy(bool busy) override;

  Context& context() { return prepared_.value().context; }
  const Opened& registered() const { return prepared_.value().registered; }

 private:
  struct Prepared {
    Prepared(const Assignment& assignment, const Options& options);

    Assignment assignment;
    Context context;
    Pool pool;
    Opened registered;
    std::optional<SocketServer> sockets;
    std::optional<BusyWork> busy_work;
  };

  std::string listen_;
  std::optional<Prepared> prepared_;
};

}  // namespace peerlane::cli
