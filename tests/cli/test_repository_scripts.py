import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/wire/a.cpp", '"os/fd.hpp"', True),
        ("src/os/a.cpp", "<memory>", True),
        ("src/os/a.cpp", '"peerlane/error.hpp"', True),
        ("src/api/a.cpp", '"peerlane/view.hpp"', True),
        ("src/os/a.cpp", '"wire/frame.hpp"', False),
        ("src/lanes/tcp/a.hpp", '"shares/table.hpp"', False),
        ("src/cuda/a.cpp", '"verbs/device.hpp"', False),
        ("src/os/a.cpp", '"../wire/frame.hpp"', False),
        ("src/transfer/a.cpp", "<peerlane/view.hpp>", False),
        ("src/transfer/serving/a.cpp", '"transfer/planning/b.hpp"', True),
        ("src/transfer/planning/a.cpp", '"transfer/serving/b.hpp"', False),
        ("src/transfer/serving/a.cpp", '"transfer/b.hpp"', False),
        ("src/unheard_of/a.cpp", "<vector>", False),
        ("plugins/nccl/a.cpp", '"peerlane/view.hpp"', True),
        ("plugins/nccl/a.cpp", '"os/fd.hpp"', False),
        ("include/peerlane/view.hpp", "<string_view>", True),
        ("include/peerlane/view.hpp", "<cuda.h>", False),
        ("include/peerlane/error.hpp", '"peerlane/view.hpp"', False),
    ],
)
def test_the_check_on_includes(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    script = ROOT / "scripts/check_includes.py"
    finished = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert finished.returncode == (0 if allowed else 1)
    assert (file in finished.stderr) != allowed


def run_targets(command, *ids):
    options = {"PEERLANE_COMMAND": command.path, "BENCH_OPTIONS": "--max-memory 200MiB"}
    return subprocess.run(
        [ROOT / "bench/targets.sh", *ids], env=command.environment | options, capture_output=True, text=True
    )


def test_targets_runs_only_those_named(peerlane):
    finished = run_targets(peerlane, "H1")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.count("===") == finished.stdout.count("The bytes were verified.") == 1


def test_targets_refuses_an_unknown_id(peerlane):
    finished = run_targets(peerlane, "H1", "Z9")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "Z9" in finished.stderr
