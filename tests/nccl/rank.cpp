#include "nccl/rank.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <future>

namespace peerlane::test {
namespace {

void stream_on_every_end(const Sizes& sizes) {
  std::vector<std::future<void>> threads;
  for (End& end : Caller::get().ends)
    threads.push_back(std::async(std::launch::async, [&] { end.stream(sizes); }));
  for (auto& thread : threads) thread.get();
}

void join_parents_network() {
  const os::Fd space(open(fmt::format("/proc/{}/ns/net", getppid()).c_str(), O_RDONLY | O_CLOEXEC));
  if (setns(space.get(), CLONE_NEWNET) != 0) throw std::system_error(errno, std::generic_category(), "setns");
}

}  // namespace

std::string lane_under_test() {
  const char* lane = std::getenv("PEERLANE_TEST_LANE");
  return lane != nullptr ? lane : "tcp";
}

Rank::Rank(const Settings& settings, Network::Side side) {
  Settings all = settings;
  all.insert({{"PEERLANE_LANES", lane_under_test()},
              {"PEERLANE_THREADS", lane_under_test() == "tcp" ? "8" : "2"},  // Enough for porters.
              {"NCCL_SOCKET_IFNAME", Network::current() != nullptr ? "" : "lo"},
              {"PEERLANE_LISTEN", ""},
              {"NCCL_IB_HCA", ""},
              {"NCCL_IB_DISABLE", ""}});
  if (side == Network::Side::near) {
    if (const char* nics = std::getenv("PEERLANE_NICS")) all.emplace("PEERLANE_NICS", nics);
    if (Network::current() != nullptr) call([] { join_parents_network(); });
  }
  for (const auto& [name, value] : all)
    call([](const std::string& n, const std::string& v) { setenv(n.c_str(), v.c_str(), 1); }, name, value);
}

Rank::~Rank() {
  thaw();
  if (!alive()) return;
  EXPECT_NO_THROW(call([] { Caller::get().finalize(); }));
}

void Rank::init(int version) {
  call([](int wanted) { Caller::get().init(wanted); }, version);
}

std::vector<Caller::Device> Rank::devices() {
  return call([] { return Caller::get().devices(); });
}

Handle Rank::listen() {
  return call([] { return Caller::get().listen(); });
}

void Rank::connect(const Handle& handle, int memory_type) {
  call([](Handle to, int type) { repeat_until([&] { return Caller::get().try_to_connect(to, type); }); },
       handle, memory_type);
}

void Rank::accept(int memory_type) {
  call([](int type) { repeat_until([&] { return Caller::get().try_to_accept(type); }); }, memory_type);
}

std::string Rank::log() {
  return call([] { return plugin_log(); });
}

void Rank::post(std::int64_t bytes) {
  call([](std::int64_t size) { Caller::get().ends[0].post(size); }, bytes);
}

std::int64_t Rank::finish() {
  return call([] { return Caller::get().ends[0].finish(); });
}

void Rank::close() {
  call([] { Caller::get().ends[0].close(); });
}

void join(Rank& sender, Rank& receiver, int sender_memory, int receiver_memory) {
  sender.connect(receiver.listen(), sender_memory);
  receiver.accept(receiver_memory);
}

void stream(Rank& one, Rank& other, const Sizes& sizes) {
  const auto run = [&](Rank& rank) { rank.call([](const Sizes& all) { stream_on_every_end(all); }, sizes); };
  std::future<void> first = std::async(std::launch::async, [&] { run(one); });
  if (&other != &one) run(other);
  first.get();
}

Job::Job(const Settings& settings, int version) : sender(settings, Network::Side::near), receiver(settings) {
  sender.init(version);
  receiver.init(version);
  join(sender, receiver);
}

testing::AssertionResult gives(abi::Result result, const std::string& words,
                               const std::function<void()>& call) {
  return throws<std::runtime_error>(call, {fmt::format("result {}: ", static_cast<int>(result)), words});
}

}  // namespace peerlane::test
