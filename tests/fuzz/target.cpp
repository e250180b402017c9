#include "fuzz/target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

namespace peerlane::fuzz {

void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "It should hold, and does not: {}\n", what);
  std::abort();
}

void require_printable(std::string_view text) {
  require(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }), "text is printable");
}

}  // namespace peerlane::fuzz

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  const char* folder = std::getenv("PEERLANE_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : peerlane::fuzz::seeds())
    std::ofstream(fmt::format("{}/seed-{}", folder, ++number), std::ios::binary) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  peerlane::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
