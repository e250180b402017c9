#include "chaos/settings.hpp"

#include <charconv>
#include <iostream>
#include <random>

namespace peerlane::test::chaos {
namespace {

constexpr std::string_view usage =
    R"(Runs random operations between several processes, under random faults, and checks the promises.

  --seconds N      How long. 60 by default
  --seed N         Random by default
  --gpu            With GPU memory too
  --rdma           With the rdma lane too
  --apart          In two network namespaces, as two machines; run it by scripts/in-own-network
  --measure-loss   Instead, time how soon a killed or a frozen peer is reported
)";

template <class Number>
bool parse(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace

std::optional<Settings> read_settings(int argc, char** argv) {
  Settings settings{.seed = std::random_device()()};
  const std::map<std::string_view, bool*> switches{{"--gpu", &settings.gpu},
                                                   {"--rdma", &settings.rdma},
                                                   {"--apart", &settings.apart},
                                                   {"--measure-loss", &settings.measures_loss}};
  double seconds = settings.duration.count();
  for (int at = 1; at < argc; ++at) {
    const std::string_view name = argv[at];
    const auto value = [&]() -> std::string_view { return ++at < argc ? argv[at] : ""; };
    if (const auto found = switches.find(name); found != switches.end()) {
      *found->second = true;
    } else if (!(name == "--seed" && parse(value(), settings.seed)) &&
               !(name == "--seconds" && parse(value(), seconds) && seconds > 0)) {
      std::cerr << usage;
      return std::nullopt;
    }
  }
  settings.duration = Seconds(seconds);
  return settings;
}

}  // namespace peerlane::test::chaos
