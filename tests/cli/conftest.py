"""Runs the command named by PEERLANE_COMMAND, on the host or on the simulated driver in PEERLANE_SIM_DIR."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

PATIENCE = 120


class Command:
    def __init__(self, path, environment):
        self.path = path
        self.environment = environment

    def run(self, arguments, **options):
        return subprocess.run(
            [self.path, *arguments.split()],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **options,
        )

    def given(self, **variables):
        return Command(self.path, {**self.environment, **variables})

    def json(self, arguments, status=0, **options):
        finished = self.run(f"{arguments} --json", **options)
        assert finished.returncode == status, finished.stdout + finished.stderr
        return json.loads(finished.stdout)

    def bench(self, arguments, **options):
        """The JSON of a small run that has to succeed."""
        if "--max-memory" not in arguments:
            arguments += " --max-memory 200MiB"
        return self.json(f"bench {arguments} --repeat 3", **options)

    @contextlib.contextmanager
    def start(self, arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with subprocess.Popen(
            [self.path, *arguments.split()], env=self.environment, text=True, **options
        ) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def peerlane():
    path = os.environ.get("PEERLANE_COMMAND") or shutil.which("peerlane")
    if not path:
        pytest.fail("set PEERLANE_COMMAND to the command's path")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PEERLANE_")}
    return Command(path, environment)


@pytest.fixture
def simulated(peerlane):
    folder = os.environ.get("PEERLANE_SIM_DIR")
    if not folder or not Path(folder, "libcuda.so.1").exists():
        pytest.skip("PEERLANE_SIM_DIR has no simulated driver, which is built only with nvcc")
    libraries = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
    return Command(peerlane.path, {**peerlane.environment, "LD_LIBRARY_PATH": libraries})


@pytest.fixture
def rdma(peerlane):
    folder = Path(os.environ.get("PEERLANE_SIM_DIR", "")).parent / "sim-verbs"
    if not (folder / "libibverbs.so.1").exists():
        pytest.skip("there are no simulated verbs beside PEERLANE_SIM_DIR")
    libraries = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return peerlane.given(LD_LIBRARY_PATH=libraries)
