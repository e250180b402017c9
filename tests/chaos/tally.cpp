#include "chaos/tally.hpp"

#include <fmt/core.h>

#include <numeric>
#include <stdexcept>

namespace peerlane::test::chaos {
namespace {

constexpr std::array operation_names{"share",  "open",         "get",          "put",    "send",
                                     "recv",   "notify",       "cancel",       "notice", "signal",
                                     "revoke", "close region", "close context"};
constexpr std::array outcome_names{"succeeded", "revoked", "cancelled", "peer lost", "closed", "failed"};
constexpr std::array fault_names{"kill and restart", "short freeze",      "long freeze",   "freeze and kill",
                                 "reset one socket", "reset all sockets", "network outage"};

template <class Kind>
std::size_t index(Kind kind) {
  return static_cast<std::size_t>(kind);
}

}  // namespace

void Tally::add(Operation operation, Outcome outcome) { ++outcomes_.at(index(operation)).at(index(outcome)); }

void Tally::add(Fault fault) { ++faults_.at(index(fault)); }

void Tally::add(Lane lane, std::uint64_t bytes) {
  ++transfers_.at(index(lane));
  bytes_.at(index(lane)) += bytes;
}

void Tally::add_violation(std::string_view what) {
  fmt::print(stderr, "VIOLATION: {}\n", what);
  ++violations_;
}

std::string Tally::lacking(const Settings& settings) const {
  std::string names;
  const auto require = [&](const Count& count, std::string_view name) {
    if (count == 0) names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  };
  for (std::size_t i = 0; i < outcomes_.size(); ++i)
    require(outcomes_[i][index(Outcome::succeeded)], operation_names.at(i));
  for (std::size_t i = 0; i < lanes; ++i) {
    const auto lane = static_cast<Lane>(i);
    if ((lane != Lane::cuda_ipc || settings.gpu) && (lane != Lane::rdma || settings.rdma))
      require(transfers_[i], to_string(lane));
  }
  for (std::size_t i = 0; i < faults_.size(); ++i) {
    if (i != index(Fault::outage) || settings.apart) require(faults_[i], fault_names.at(i));
  }
  return names;
}

void Tally::check_failures() const {
  constexpr std::uint64_t most_a_fault = 8;
  const std::uint64_t faults = std::accumulate(faults_.begin(), faults_.end(), std::uint64_t{0});
  for (const Operation operation : {Operation::open, Operation::get, Operation::put}) {
    if (outcomes_[index(operation)][index(Outcome::failed)] > most_a_fault * faults)
      throw std::runtime_error(fmt::format("{} has failed too often", operation_names.at(index(operation))));
  }
}

std::string Tally::report() const {
  std::string text = fmt::format("{:18}", "");
  for (const char* name : outcome_names) text += fmt::format("{:>11}", name);
  for (std::size_t i = 0; i < outcomes_.size(); ++i) {
    text += fmt::format("\n{:18}", operation_names.at(i));
    for (const Count& count : outcomes_[i]) text += fmt::format("{:11}", count.load());
  }
  text += "\n\n";
  for (std::size_t i = 0; i < lanes; ++i) {
    text += fmt::format("{:18}{:11} transfers, {} MiB\n", to_string(static_cast<Lane>(i)),
                        transfers_[i].load(), bytes_[i] >> 20);
  }
  text += '\n';
  for (std::size_t i = 0; i < faults_.size(); ++i)
    text += fmt::format("{:18}{:11}\n", fault_names.at(i), faults_[i].load());
  return text + fmt::format("\n{} MiB checked, {} violations\n", checked_bytes_ >> 20, violations_.load());
}

}  // namespace peerlane::test::chaos
