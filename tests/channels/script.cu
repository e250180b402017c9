#include "channels/script.cuh"

extern "C" __global__ void __launch_bounds__(peerlane::test::max_threads)
    follow_script(const peerlane::test::Script script) {
  peerlane::test::follow(script);
}
