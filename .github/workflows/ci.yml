# The commands of .ci/run, side by side. The runners have no GPU.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        targets: [test, test-packages, test-rdma, lint fuzz, asan, tsan]
    env:
      PEERLANE_TEST_REQUIRE_NETWORK: 1
      # Under a sanitizer, GCC gives false warnings.
      CMAKE_ARGS: -DPEERLANE_WERROR=${{ endsWith(matrix.targets, 'san') && 'OFF' || 'ON' }}
      CCACHE_DIR: ${{ github.workspace }}/.cache/ccache
      CCACHE_MAXSIZE: 1G
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: .cache/ccache
          key: ccache-${{ matrix.targets }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.targets }}-
      - name: Allow the tests their namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install nvcc, without which the GPU code is left out
        run: |
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i cuda-keyring_1.1-1_all.deb && rm cuda-keyring_1.1-1_all.deb
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends cuda-{nvcc,cudart-dev,nvrtc-dev,nvml-dev,nvtx}-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - run: make ${{ matrix.targets }}

  fresh-machine:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update -qq && sudo apt-get install -qq debian-archive-keyring
      - run: sudo tests/install/fresh-machine "$RUNNER_TEMP/debian" demo user
