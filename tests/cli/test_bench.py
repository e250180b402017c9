import contextlib
import os
import pty
import statistics

import pytest

WORKLOADS = ["kv-8b", "kv-70b-tp8", "kv-reshard", "kv-short", "weights", "contiguous"]
RUN_BYTES = {"kv-8b": 32768, "kv-70b-tp8": 4096, "kv-reshard": 256, "kv-short": 32768}
SMALL = "contiguous --size 1MiB"


def lanes_and_ceilings(report):
    return [(result["lane"], result["ceiling"]["name"]) for result in report["results"]]


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_every_workload_both_ways(peerlane, lane):
    results = peerlane.bench(f"{' '.join(WORKLOADS)} --device cpu --op both --lane {lane}")["results"]
    assert [(result["workload"], result["op"], result["lane"]) for result in results] == [
        (workload, op, lane) for workload in WORKLOADS for op in ("get", "put")
    ]
    runs = {result["workload"]: (result["runs"], result["bytes"] / result["runs"]) for result in results}
    assert {workload: runs[workload][1] for workload in RUN_BYTES} == RUN_BYTES
    assert runs["weights"][0] == 146


def test_json_figures_follow_from_the_samples(peerlane):
    report = peerlane.bench(f"{SMALL} --device cpu")
    assert (report["version"], report["arrangement"], report["notes"]) == (1, "two processes", [])
    for side in report["hardware"].values():
        assert (side["device"], side["memory"], side["gpu"]) == ("cpu", "allocate", None)
        assert side["cores"] == len(os.sched_getaffinity(0))

    (result,) = report["results"]
    for measured in (result, result["ceiling"]):
        samples = measured["seconds"]["samples"]
        assert len(samples) == 3
        assert measured["seconds"]["median"] == statistics.median(samples)
        assert measured["gb_per_s"] == pytest.approx(2**20 / statistics.median(samples) / 1e9)
    assert result["share"] == pytest.approx(result["gb_per_s"] / result["ceiling"]["gb_per_s"])
    assert result["cold_seconds"] > 0


@pytest.mark.parametrize(
    ("options", "lane", "ceiling"),
    [
        ("--threads 1", "shm", "memcpy on 1 thread"),
        ("--threads 3 --memory ordinary", "shm", "memcpy on 3 threads"),
        ("--threads 2 --busy-owner", "shm", "memcpy on 2 threads"),
        ("--threads 2 --local", "local", "memcpy on 2 threads"),
        ("--threads 1 --lane tcp", "tcp", "1 bare TCP socket sending one buffer"),
        ("--threads 8 --lane tcp", "tcp", "2 bare TCP sockets sending one buffer"),  # It is two chunks.
    ],
)
def test_the_ceiling_suits_the_case(peerlane, options, lane, ceiling):
    report = peerlane.bench(f"{SMALL} --device cpu --op both {options}")
    assert lanes_and_ceilings(report) == [(lane, ceiling)] * 2


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_odd_sizes(peerlane, lane):
    report = peerlane.bench(f"--size 1,13,4KiB,3MB contiguous --device cpu --lane {lane} --op put")
    assert [result["bytes"] for result in report["results"]] == [1, 13, 4096, 3_000_000]


def test_setup(peerlane):
    setup = peerlane.bench("setup --device cpu")["setup"]
    assert setup["lane"] == "shm"
    assert len(setup["open_seconds"]["samples"]) == len(setup["first_transfer_seconds"]["samples"]) == 3


def test_it_says_what_it_shrank_and_skipped(peerlane):
    report = peerlane.bench("kv-8b kv-70b-tp8 --device cpu --max-memory 64MiB")
    assert [(result["workload"], result["bytes"]) for result in report["results"]] == [
        ("kv-70b-tp8", 8 << 20)
    ]
    assert report["notes"] == [
        "kv-8b was skipped, for lack of memory",
        "kv-70b-tp8 was shrunk from 320 MiB to 8 MiB, for lack of memory",
    ]


def test_measuring_nothing_is_a_failure(peerlane):
    finished = peerlane.run("bench kv-8b --device cpu --max-memory 1MiB")
    assert finished.returncode == 1
    assert "too little memory" in finished.stderr
    assert "verified" not in finished.stdout


def test_table_and_plain_progress(peerlane):
    finished = peerlane.run("bench --device cpu --max-memory 200MiB")
    assert finished.returncode == 0
    assert finished.stderr == "[1/3] kv-8b\n[2/3] kv-70b-tp8\n[3/3] kv-reshard\n"
    rows = [line.split() for line in finished.stdout.splitlines() if line.startswith("kv-")]
    assert [(row[0], row[1], row[4]) for row in rows] == [
        (f"{name}*", "get", "shm") for name in WORKLOADS[:3]
    ]
    assert "memcpy on" in finished.stdout
    assert "\033" not in finished.stdout
    assert finished.stdout.endswith("The bytes were verified.\n")


def test_progress_on_a_terminal_leaves_nothing_behind(peerlane):
    screen, terminal = pty.openpty()
    shown = b""
    with (
        peerlane.start(f"bench {SMALL} --device cpu", stderr=terminal) as process,
        open(screen, "rb", 0) as pipe,
    ):
        os.close(terminal)
        with contextlib.suppress(OSError):  # How a terminal reports its end.
            while more := pipe.read(4096):
                shown += more
        assert process.wait() == 0
    assert b"verifying" in shown
    assert b"\n" not in shown
    assert shown.endswith(b"\r\033[K")


def test_every_workload_on_the_gpu_by_default(simulated):
    report = simulated.bench(f"{' '.join(WORKLOADS)} setup --op both")
    assert lanes_and_ceilings(report) == [("cuda_ipc", "one contiguous device copy")] * 2 * len(WORKLOADS)
    assert report["setup"]["lane"] == "cuda_ipc"
    for side in report["hardware"].values():
        assert (side["device"], side["memory"]) == ("cuda:0", "ordinary")
        assert side["gpu"]


@pytest.mark.parametrize(
    ("options", "lane", "ceiling"),
    [
        ("--memory allocate", "cuda_ipc", "one contiguous device copy"),
        ("--busy-owner", "cuda_ipc", "one contiguous device copy"),
        ("--local", "local", "one contiguous device copy"),
        ("--lane shm", "shm", "one contiguous pinned copy"),
        ("--lane tcp --threads 2", "tcp", "2 bare TCP sockets sending one buffer"),
        ("--far-device cpu --local --memory pinned", "local", "one contiguous pinned copy"),
        ("--far-device cpu --local --memory ordinary", "local", "plain cuMemcpy of pageable memory"),
        ("--far-device cpu", "shm", "one contiguous pinned copy"),
        ("--device cpu --far-device cuda:0 --memory pinned", "cuda_ipc", "one contiguous pinned copy"),
    ],
)
def test_the_ceiling_suits_the_case_on_the_gpu(simulated, options, lane, ceiling):
    report = simulated.bench(f"kv-reshard --max-memory 64MiB --op both {options}")
    assert lanes_and_ceilings(report) == [(lane, ceiling)] * 2


@pytest.mark.parametrize("memory", ["expandable", "async"])
def test_the_memory_of_other_gpu_allocators(simulated, memory):
    report = simulated.bench(f"kv-reshard weights --op both --memory {memory}")
    assert lanes_and_ceilings(report) == [("cuda_ipc", "one contiguous device copy")] * 4
    assert [side["memory"] for side in report["hardware"].values()] == [memory] * 2


def test_a_kind_of_gpu_memory_leaves_the_host_its_default(simulated):
    report = simulated.bench("contiguous --size 1MiB --far-device cpu --memory expandable")
    assert [side["memory"] for side in report["hardware"].values()] == ["expandable", "allocate"]
