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
    # The formatter's version and Soft-RoCE's kernel are Debian's. The tests make namespaces.
    container:
      image: debian:12
      options: --privileged --init
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        targets: [test, test-packages, test-rdma, lint fuzz, asan, tsan]
    env:
      PEERLANE_TEST_REQUIRE_NETWORK: 1
      RDMA_FLAGS: --softroce
      # Under a sanitizer, GCC gives false warnings.
      CMAKE_ARGS: -DPEERLANE_WERROR=${{ endsWith(matrix.targets, 'san') && 'OFF' || 'ON' }}
      CCACHE_DIR: /ccache
      CCACHE_MAXSIZE: 1G
    steps:
      - name: Install make, git and nvcc, without which the GPU code is left out
        run: |
          apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates curl git make
          curl -fsSL -o /tmp/keyring.deb https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/keyring.deb && apt-get update -qq
          for part in nvcc cudart-dev nvrtc-dev nvml-dev nvtx; do apt-get install -qq --no-install-recommends "cuda-$part-13-0"; done
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /ccache
          key: ccache/${{ matrix.targets }}/${{ github.sha }}
          restore-keys: ccache/${{ matrix.targets }}/
      - run: make ${{ matrix.targets }}

  fresh-machine:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update -qq && sudo apt-get install -qq debian-archive-keyring
      - run: sudo tests/install/fresh-machine "$RUNNER_TEMP/debian" demo user
