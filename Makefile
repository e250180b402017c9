# Each target first installs what it lacks: system packages with apt, and Python packages into $(VENV).

JOBS ?= $(shell nproc)
VENV ?= .venv
# Extra options for every CMake build, pip's included.
export CMAKE_ARGS ?=

PYTHON := $(abspath $(VENV))/bin/python
PIP := $(PYTHON) -m pip --disable-pip-version-check --quiet
CXX_FOLDERS := include src cli plugins python examples tests bench

# The sanitizers of older compilers cannot cope with the address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

.NOTPARALLEL:
.PHONY: help demo release dev package wheel sdist test test-cpp test-python test-install test-packages test-rdma \
        test-vllm report surface chaos asan tsan fuzz compare lint lint-format lint-python lint-includes lint-tidy \
        format clean

help:
	@echo "make demo       build, and move a KV cache between two processes"
	@echo "make test       run the C++, Python and packaging tests"
	@echo "make wheel      build a wheel that holds all its libraries, in dist/; likewise sdist"
	@echo "make report     check this machine's GPUs and NICs, and write a report to attach to an issue"
	@echo "make test-rdma  run the C++ tests on this machine's RDMA devices, or on Soft-RoCE in QEMU"
	@echo "make test-vllm  install vLLM, which takes 9 GB, and run whole engines on the connector"
	@echo "make compare    install UCX, NIXL, Mooncake and PyTorch, and time them beside peerlane, with COMPARE_FLAGS"
	@echo "make chaos      run random operations under random faults, for CHAOS_SECONDS"
	@echo "make asan       run the C++ tests under ASan and UBSan; likewise tsan"
	@echo "make fuzz       fuzz the parsers briefly, or each for FUZZ_SECONDS"
	@echo "make surface    record what has been added to the public API, the flags and the JSON"
	@echo "make lint       check formatting, types and includes, and run clang-tidy"
	@echo "make format     format the C++ and the Python"
	@echo "make clean      remove build/ and dist/"

demo: release
	@echo
	@build/release/cli/peerlane bench

release: needs-build
dev: needs-test
release dev:
	cmake --preset $@ $(CMAKE_ARGS)
	cmake --build --preset $@ --parallel $(JOBS)

test: test-cpp test-install test-python

test-cpp: dev
	ctest --preset dev --parallel $(JOBS)

test-rdma: dev
	scripts/check-rdma.sh $(RDMA_FLAGS)

test-vllm: needs-test
	tests/vllm/run $(VENV)-vllm

compare: needs-test
	bench/compare/run $(VENV)-compare $(COMPARE_FLAGS)

# By default with the GPU and the NICs simulated. CHAOS_FLAGS=--gpu CHAOS_LIBRARIES= takes a real GPU.
CHAOS_SECONDS ?= 60
CHAOS_FLAGS ?= --rdma $(if $(wildcard build/dev/sim/libcuda.so.1),--gpu)
CHAOS_LIBRARIES ?= build/dev/sim:build/dev/sim-verbs
chaos: dev
	$(CHAOS_LIBRARIES:%=LD_LIBRARY_PATH=%) scripts/in-own-network build/dev/tests/chaos/peerlane_chaos \
	  --seconds $(CHAOS_SECONDS) $(CHAOS_SEED:%=--seed %) $(CHAOS_FLAGS)

report: dev
	python3 scripts/hardware_report.py $(REPORT_FLAGS)

test-install: dev
	tests/install/run cmake pkg-config missing

# With PACKAGES=wheel it compiles nothing again.
PACKAGES ?= wheel sdist git
test-packages: wheel sdist
	tests/install/run $(PACKAGES)

# Tests the package and the command as pip installed them. Without cached bytecode, each of the many processes
# would compile PyTorch's modules again.
test-python: dev package
	PEERLANE_COMMAND="$(abspath $(VENV))/bin/peerlane" PEERLANE_SIM_DIR="$(CURDIR)/build/dev/sim" \
	  PYTHONDONTWRITEBYTECODE= $(PYTHON) -m pytest tests/python tests/cli tests/surface

surface: dev package
	PEERLANE_RECORD_SURFACE=1 $(PYTHON) -m pytest tests/surface

# With the compiler that CMake picks rather than Python's, ccache has the objects already. With the build tools in a
# fixed place, a second build compiles nothing.
PIP_BUILD = CXX="$${CXX:-c++}" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) SKBUILD_BUILD_DIR=build/wheel $(PIP)
package: needs-test $(VENV)/.builders
	$(PIP_BUILD) install --no-build-isolation --no-compile ".[test]"

# No option or header of an earlier build may reach it.
wheel: needs-python $(VENV)/.builders
	rm -rf build/unrepaired build/wheel/CMakeCache.txt build/wheel/python/peerlane/include dist/*.whl
	$(PIP_BUILD) wheel --no-build-isolation --no-deps --wheel-dir build/unrepaired .
	PATH="$(dir $(PYTHON)):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir dist build/unrepaired/*.whl

sdist: $(VENV)/.builders
	rm -f dist/*.tar.gz
	$(PYTHON) -m build --sdist --no-isolation

asan tsan: needs-test
	cmake --preset $@ $(CMAKE_ARGS)
	$(FIXED_ADDRESSES) cmake --build --preset $@ --parallel $(JOBS)
	$(FIXED_ADDRESSES) ctest --preset $@ --parallel $(JOBS)

# FUZZ_TARGETS picks among tokens, frames, views and topology.
fuzz: needs-fuzz
	cmake -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ --log-level=WARNING
	cmake --build build/fuzz --parallel $(JOBS)
	JOBS=$(JOBS) $(FIXED_ADDRESSES) tests/fuzz/run build/fuzz $(FUZZ_TARGETS)

lint: lint-includes lint-format lint-python lint-tidy

lint-includes: needs-test
	python3 scripts/check_includes.py

lint-format: CLANG_FORMAT_MODE := --dry-run --Werror
format: CLANG_FORMAT_MODE := -i
format: RUFF_FORMAT_MODE :=
lint-format: RUFF_FORMAT_MODE := --check
lint-format format: needs-lint $(VENV)/.linters
	find $(CXX_FOLDERS) -regex '.*\.\([ch]pp\|cuh?\)' -exec clang-format $(CLANG_FORMAT_MODE) {} +
	$(PYTHON) -m ruff format $(RUFF_FORMAT_MODE)

lint-python: $(VENV)/.linters
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) -m mypy scripts

# Of build/lint only the precompiled headers are built. With them, and with a version that skips the system's
# headers, clang-tidy takes a third of the time.
LLVM = $(shell command -v clang-tidy-22 >/dev/null && echo -22)
lint-tidy: needs-lint $(VENV)/.linters
	cmake --preset dev -B build/lint -DPEERLANE_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON) --log-level=WARNING \
	  -DCMAKE_CXX_COMPILER=clang++$(LLVM)
	ninja -C build/lint $$(ninja -C build/lint -t targets all | grep -o '^[^:]*\.pch')
	run-clang-tidy$(LLVM) -quiet -j $(JOBS) -p build/lint $(addprefix $(CURDIR)/,$(addsuffix /,$(CXX_FOLDERS)))

clean:
	rm -rf build dist

needs-%:
	@scripts/install-deps.sh $*

$(PYTHON): | needs-python
	python3 -m venv $(VENV)

$(VENV)/.linters: scripts/lint-requirements.txt | $(PYTHON)
	$(PIP) install --no-compile -r $<
	touch $@

$(VENV)/.builders: scripts/build-requirements.txt | $(PYTHON)
	$(PIP) install --no-compile -r $<
	touch $@
