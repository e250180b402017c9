// NVRTC, which CuPy uses, has no standard headers and needs no GPU.

#include <gtest/gtest.h>
#include <nvrtc.h>

#include <array>
#include <string>

namespace {

constexpr const char* source = R"(
#include <peerlane/device.cuh>

extern "C" __global__ void use_all(peerlane::DeviceChannel channel, peerlane::DeviceSignal start, bool* ok) {
  using namespace peerlane;
  const HeldChannel held(channel);
  unsigned long word = 0;
  *ok = wait(start, 1) && put(channel, 0, 0, held.near_bytes) && get(held, 0, 0, 8) && signal(channel) &&
        wait(held, 1) && flush(channel) && put_word(held, 0, 1) && wait_word(channel, 0, word) &&
        block::wait(start, 1) && block::put(channel, 0, 0, 8) && block::get(channel, 0, 0, 8) &&
        block::signal(channel) && block::wait(channel, 2) && block::flush(channel);
})";

TEST(Nvrtc, CompilesEveryCallWithoutAWarning) {
  for (const char* standard : {"--std=c++11", "--std=c++20"}) {
    const std::array options{"-I" PEERLANE_INCLUDE_DIR, "-arch=sm_75", standard};
    nvrtcProgram program = nullptr;
    ASSERT_EQ(nvrtcCreateProgram(&program, source, "use_all.cu", 0, nullptr, nullptr), NVRTC_SUCCESS);
    EXPECT_EQ(nvrtcCompileProgram(program, options.size(), options.data()), NVRTC_SUCCESS);
    std::size_t size = 0;
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    EXPECT_EQ(log.find("peerlane/"), std::string::npos) << log;
    nvrtcDestroyProgram(&program);
  }
}

}  // namespace
