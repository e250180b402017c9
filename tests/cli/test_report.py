"""scripts/hardware_report.py, on simulated machines of the build that PEERLANE_SIM_DIR is in."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/hardware_report.py"


class Reporter:
    def __init__(self, command, folder):
        self.build = Path(os.environ["PEERLANE_SIM_DIR"]).resolve().parent
        self.environment = dict(command.environment)
        self.folder = folder
        self.file = folder / "report.md"

    def with_nics(self):
        self.environment["LD_LIBRARY_PATH"] += f"{os.pathsep}{self.build / 'sim-verbs'}"

    def with_stand_in(self, program, script):
        """Makes a build in which that program is a shell script."""
        real, self.build = self.build, self.folder / "build"
        for path in ("cli/peerlane", "tests/peerlane_tests"):
            (self.build / path).parent.mkdir(parents=True)
            if path.endswith(program):
                (self.build / path).write_text(f"#!/bin/sh\n{script}\n")
                (self.build / path).chmod(0o755)
            else:
                (self.build / path).symlink_to(real / path)

    def command(self, arguments):
        return [sys.executable, SCRIPT, "--build", self.build, "--output", self.file, *arguments.split()]

    def run(self, arguments, status, **variables):
        finished = subprocess.run(
            self.command(arguments),
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert finished.returncode == status, finished.stdout + finished.stderr + self.text()
        return finished.stdout

    def text(self):
        return self.file.read_text() if self.file.exists() else ""

    def column(self, number):
        table = self.text().split("## Summary\n\n")[1].split("\n\n")[0]
        rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
        return {row[0]: row[number] for row in rows if row[0] != "topo"}

    def verdicts(self):
        return self.column(2)

    def remarks(self):
        return self.column(4)


@pytest.fixture
def report(simulated, tmp_path):
    return Reporter(simulated, tmp_path)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_every_gpu_pair_and_port_has_a_step(report):
    report.with_nics()
    listed = report.run("--list", 0, PEERLANE_SIM_MACHINE="nvswitch", PEERLANE_SIM_NICS="sim0,sim1:down,sim2")
    lines = listed.splitlines()
    assert {f"gpu/GPU{a}" for a in range(8)} <= set(lines)
    assert {f"pair/GPU{a}-GPU{b}" for b in range(8) for a in range(b)} <= set(lines)
    assert {"port/sim0", "port/sim1 (skipped: its port is not active)", "port/sim2"} <= set(lines)
    direct = [line.removeprefix("gpudirect/").split("-") for line in lines if line.startswith("gpudirect/")]
    assert {gpu for gpu, _ in direct} == {f"GPU{a}" for a in range(8)}
    assert {port for _, port in direct} == {"sim0", "sim2"}
    assert not report.file.exists()


def test_a_sound_machine_passes_and_is_called_simulated(report, peerlane):
    report.with_nics()
    steps = ["doctor", "pair/GPU0-GPU5", "port/sim1", "gpudirect/GPU0-sim0"]
    report.run(f"--only {' '.join(steps)}", 0, PEERLANE_SIM_MACHINE="cube_mesh", CUDA_VISIBLE_DEVICES="5,4,0")
    assert report.verdicts() == dict.fromkeys(steps, "passed")
    assert "local relay" in report.remarks()["pair/GPU0-GPU5"]
    text = report.text()
    assert "the CUDA driver is simulated; the RDMA verbs are simulated" in text.splitlines()[2]
    assert peerlane.run("--version").stdout.strip() in text
    assert os.uname().release in text
    assert "127.0.0.1" not in text
    assert "GPU-51" not in text
    topology = text.split("````json\n")[1].splitlines()[0]
    assert "network" not in json.loads(topology)
    assert len(peerlane.json("topo --from -", input=topology)["gpus"]) == 8


@pytest.mark.parametrize(
    ("machine", "fault", "evidence"),
    [
        ("bridged", "corrupt:0>1", "bytes differ"),
        ("bridged", "corrupt:1>0", "bytes differ"),
        ("pcie", "corrupt:0-1", "a trial corrupted"),
    ],
)
def test_a_broken_pair_fails_and_stops_no_other(report, machine, fault, evidence):
    report.run(
        "--only pair/GPU0-GPU1 pair/GPU2-GPU3", 1, PEERLANE_SIM_MACHINE=machine, PEERLANE_SIM_FAULTS=fault
    )
    assert report.verdicts() == {"pair/GPU0-GPU1": "FAILED", "pair/GPU2-GPU3": "passed"}
    assert evidence in report.text().split("## Failures")[1].split("## Output")[0]


def test_missing_hardware_is_no_pass(report):
    report.with_nics()
    report.run("--only pair port gpudirect", 77, PEERLANE_SIM_NICS="sim0:down")
    assert report.verdicts() == dict.fromkeys(["pair", "port/sim0", "gpudirect"], "skipped")


@pytest.mark.parametrize(
    ("mode", "status", "verdict", "words"),
    [("none", 77, "skipped", "nvidia-peermem"), ("corrupt", 1, "FAILED", "garbles")],
)
def test_gpudirect_that_is_missing_is_skipped_and_one_that_garbles_fails(
    report, mode, status, verdict, words
):
    report.with_nics()
    report.run("--only gpudirect", status, PEERLANE_SIM_NICS="sim0", PEERLANE_SIM_GPUDIRECT=mode)
    assert report.verdicts() == {"gpudirect/GPU0-sim0": verdict}
    assert words in report.text()


def test_it_never_takes_the_simulated_libraries_by_itself(report, peerlane):
    report.environment = peerlane.environment
    report.run("--only two-machines", 77, PEERLANE_SIM_MACHINE="nvswitch")
    assert "simulated" not in report.text().lower()


def test_a_step_that_hangs_crashes_or_runs_nothing_fails_and_stops_no_other(report):
    child = report.folder / "child"
    report.with_stand_in(
        "peerlane_tests",
        f"""echo "[ RUN      ] The.CaseOf$CUDA_VISIBLE_DEVICES"
        case $CUDA_VISIBLE_DEVICES in
          0) timeout 100 sleep 100 & echo $! >{child}; wait ;;
          1) ulimit -c 0; kill -SEGV $$ ;;
        esac""",
    )
    report.run("--only gpu --time-limit 4", 1, PEERLANE_SIM_MACHINE="bridged", CUDA_VISIBLE_DEVICES="0,1,2")
    assert list(report.verdicts().values()) == ["FAILED", "FAILED", "FAILED", "skipped"]
    remarks = report.remarks()
    assert remarks["gpu/GPU0"].startswith("hung")
    assert remarks["gpu/GPU1"].startswith("crashed")
    assert remarks["gpu/GPU2"] == "it ran no case"
    assert "The.CaseOf0" in report.text()
    assert not is_running(int(child.read_text()))


def test_a_machine_that_cannot_be_read_fails(report):
    report.with_stand_in("peerlane", "echo no driver today; exit 1")
    report.run("--only pair", 1)
    assert "no driver today" in report.text()
    assert "topo failed" in report.remarks()["pair"]


def test_an_interrupted_run_leaves_its_report_and_no_process(report):
    started = report.folder / "started"
    report.with_stand_in("peerlane_tests", f"echo $$ >{started}.new; mv {started}.new {started}; sleep 100")
    with subprocess.Popen(report.command("--only host gpu"), env=report.environment) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        assert report.remarks()["host"] == "the run ended during this step"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1
    assert report.verdicts() == {"host": "not run", "gpu/GPU0": "not run"}
    assert not is_running(int(started.read_text()))


def test_nothing_private_gets_in(report):
    private = [
        "pl1t.AbC-d_9",
        "pl1a.AbC-d_9",
        "10.11.12.13",
        "2001:db8::5",
        "fe80::",
        "::ffff:192.0.2.7",
        "fe80:0000:0000:0000:0c42:a103:0065:9e1a",
        "0c:42:a1:65:9e:1a",
        "enx0c42a1659e1a",
        "GPU-8f6c1a2b-1111-2222-3333-444455556666",
        "/srv/homes/someone",
        "jdoe",
        "JDOE",
        "FE80::C42:A103",
    ]
    if len(socket.gethostname()) > len("localhost"):  # A short one may be a word of the report.
        private.append(socket.gethostname())
    harmless = ["0000:3b:00.0", "580.65.06", "std::bad_alloc", "cuda:1", "12:30:05", "5.15.153.1-microsoft"]
    harmless += ["6.6.96.2-1.azl3", "216.0.333.11"]
    lines = [f"at {word}: failed, [{word}]:7000, ({word}), gid:{word}." for word in private + harmless]
    report.with_stand_in("peerlane_tests", "cat <<END\n" + "\n".join(lines) + "\nEND")
    report.run("--only host", 1, HOME="/srv/homes/someone", USER="jdoe")
    shown = report.text().split("### host")[1].split("## Output")[0]
    assert [word for word in private if word in shown] == []
    assert [word for word in harmless if word not in shown] == []


def test_an_unknown_step_is_refused(report):
    report.run("--only pairs", 2)
    assert not report.file.exists()
