#include "api/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "os/process.hpp"
#include "peerlane/device.hpp"
#include "route/crossing.hpp"
#include "route/lanes.hpp"

namespace peerlane::detail {
namespace {

constexpr int max_threads = 64;
constexpr int max_gid_index = 255;
constexpr Seconds shortest_timeout{0.01};
constexpr Seconds longest_timeout = std::chrono::days(365);

template <class Number>
Number parse_number(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw std::invalid_argument(std::is_integral_v<Number> ? "it must be a whole number"
                                                           : "it must be a number");
  }
  return value;
}

bool parse_flag(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  if (text == "1" || text == "true" || text == "yes" || text == "on") return true;
  if (text == "0" || text == "false" || text == "no" || text == "off") return false;
  throw std::invalid_argument("it must be 1 or 0, or true or false");
}

std::vector<std::string> parse_words(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<Lane> parse_lanes(const std::string& text) {
  std::vector<Lane> lanes;
  for (const std::string& word : parse_words(text)) lanes.push_back(parse_lane(word));
  return lanes;
}

/// Numbers or names such as "cuda:2", or "none".
std::vector<int> parse_gpus(const std::string& text) {
  std::vector<int> gpus;
  if (text == "none") return gpus;
  for (const std::string& word : parse_words(text))
    gpus.push_back(word.starts_with("cuda:") ? parse_device(word).index() : parse_number<int>(word));
  return gpus;
}

/// An empty variable counts as unset.
template <class T, class Parse>
void fill(std::optional<T>& option, const char* variable, Parse&& parse,
          std::type_identity_t<std::optional<T>> fallback = {}) {
  if (option) return;
  const char* value = std::getenv(variable);
  std::string text = value == nullptr ? "" : value;
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  try {
    option = text.empty() ? std::move(fallback) : std::optional<T>(parse(text));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}='{}': {}", variable, text, error.what()));
  }
}

}  // namespace

Options resolve(Options options) {
  fill(options.listen, "PEERLANE_LISTEN", std::identity(), std::string("local"));
  fill(options.advertise, "PEERLANE_ADVERTISE", std::identity());
  fill(options.encrypt, "PEERLANE_ENCRYPT", parse_flag, false);
  std::vector every_lane(route::all_lanes.begin(), route::all_lanes.end());
  if (*options.encrypt) std::erase(every_lane, Lane::rdma);
  fill(options.lanes, "PEERLANE_LANES", parse_lanes, every_lane);
  fill(options.nics, "PEERLANE_NICS", parse_words);
  fill(options.gid_index, "PEERLANE_GID_INDEX", parse_number<int>);
  fill(options.strict, "PEERLANE_STRICT", parse_flag, false);
  fill(options.peer_timeout, "PEERLANE_PEER_TIMEOUT", parse_number<double>, Seconds(10));
  fill(options.threads, "PEERLANE_THREADS", parse_number<int>, std::clamp(os::usable_cores() / 2, 2, 8));
  options.routing = with_defaults(std::move(options.routing));

  if (options.lanes->empty())
    throw std::invalid_argument("lanes (PEERLANE_LANES) is empty; allow at least one");
  if (*options.encrypt && std::ranges::count(*options.lanes, Lane::rdma) > 0) {
    throw std::invalid_argument(
        "encrypt=True (PEERLANE_ENCRYPT) refuses the rdma lane, whose bytes go in clear; leave it out of the "
        "lanes");
  }
  if (options.gid_index && (*options.gid_index < 0 || *options.gid_index > max_gid_index)) {
    throw std::invalid_argument(fmt::format("gid_index (PEERLANE_GID_INDEX) must be 0 to {}, not {}",
                                            max_gid_index, *options.gid_index));
  }
  if (!(options.peer_timeout->count() >= shortest_timeout.count())) {
    throw std::invalid_argument(
        fmt::format("peer_timeout (PEERLANE_PEER_TIMEOUT) must be at least {} s, not {}",
                    shortest_timeout.count(), options.peer_timeout->count()));
  }
  options.peer_timeout = std::min(*options.peer_timeout, longest_timeout);
  if (*options.threads < 1 || *options.threads > max_threads) {
    throw std::invalid_argument(
        fmt::format("threads (PEERLANE_THREADS) must be 1 to {}, not {}", max_threads, *options.threads));
  }
  return options;
}

}  // namespace peerlane::detail

peerlane::Routing peerlane::with_defaults(Routing routing) {
  using namespace detail;
  fill(routing.prefer_nvlink, "PEERLANE_PREFER_NVLINK", parse_flag);
  fill(routing.max_peer_class, "PEERLANE_MAX_PEER_CLASS", parse_peer_class);
  fill(routing.min_peer_size, "PEERLANE_MIN_PEER_SIZE", parse_number<std::uint64_t>);
  fill(routing.peer_mode, "PEERLANE_PEER_MODE", parse_peer_mode);
  fill(routing.relays, "PEERLANE_RELAYS", parse_gpus);
  fill(routing.trial_timeout, "PEERLANE_TRIAL_TIMEOUT", parse_number<double>);
  return route::completed(std::move(routing));
}
