"""--listen and --connect, and what each process does when the other dies."""

import os
import select
import signal
from pathlib import Path

import pytest

ENDLESS = "bench contiguous --size 64MiB --device cpu --repeat 1000000"


@pytest.fixture
def listener(peerlane):
    with peerlane.start("bench --listen 127.0.0.1:0") as process:
        process.address = process.stdout.readline().strip()
        yield process


def wait_until_measuring(process):
    assert process.stderr.readline() == "[1/1] contiguous\n"


def second_process_of(process):
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{process.pid}\n" in status.read_text():
                return int(status.parent.name)
        except OSError:
            continue
    raise AssertionError("there is no second process")


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_joining(peerlane, listener, lane):
    report = peerlane.bench(f"kv-reshard --device cpu --op both --lane {lane} --connect {listener.address}")
    assert report["arrangement"] == "joined"
    assert [result["lane"] for result in report["results"]] == [lane, lane]
    assert listener.wait(timeout=30) == 0


def test_the_address_can_come_on_standard_input(peerlane, listener):
    report = peerlane.bench("contiguous --size 8 --device cpu --connect -", input=f" {listener.address} \n")
    assert len(report["results"]) == 1
    assert listener.wait(timeout=30) == 0


def test_an_error_of_the_far_side_is_shown_here(peerlane, listener):
    finished = peerlane.run(f"bench --device cpu --far-device cuda:63 --connect {listener.address}")
    assert finished.returncode == 1
    assert "on the far side" in finished.stderr


def test_the_listener_ends_if_the_other_side_dies(peerlane, listener):
    with peerlane.start(f"{ENDLESS} --connect {listener.address}") as process:
        wait_until_measuring(process)
    assert listener.wait(timeout=30) == 1
    assert "lost" in listener.stderr.read()


def test_it_fails_if_its_second_process_dies(peerlane):
    with peerlane.start(ENDLESS) as process:
        wait_until_measuring(process)
        os.kill(second_process_of(process), signal.SIGKILL)
        assert process.wait(timeout=30) == 1
        assert "verified" not in process.stdout.read()


def test_the_second_process_dies_with_the_first(peerlane):
    with peerlane.start(ENDLESS) as process:
        wait_until_measuring(process)
        second = os.pidfd_open(second_process_of(process))
    exited, _, _ = select.select([second], [], [], 30)
    os.close(second)
    assert exited
