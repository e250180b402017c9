import json

import pytest


def latency(command, arguments):
    finished = command.run(f"latency {arguments} --json")
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.parametrize(
    ("arguments", "size", "lane"),
    [("", 8, "shm"), ("--size 3 --lane tcp", 3, "tcp"), ("--size 1MiB", 2**20, "shm")],
)
def test_between_two_processes(peerlane, arguments, size, lane):
    report = latency(peerlane, f"{arguments} --repeat 20")
    assert (report["arrangement"], report["bytes"], report["lane"]) == ("two processes", size, lane)
    [figure] = report["figures"]
    assert (figure["seconds"]["count"], figure["bare_seconds"], figure["ratio"]) == (20, None, None)


def test_on_streams_against_the_bare_operations(simulated):
    report = latency(simulated, "--device cuda:0 --repeat 2")
    assert (report["bytes"], report["lane"]) == (64 * 1024, "local")
    assert [figure["name"] for figure in report["figures"]] == ["call to completion", "queued beforehand"]
    for figure in report["figures"]:
        assert figure["ratio"] == pytest.approx(
            figure["seconds"]["median"] / figure["bare_seconds"]["median"]
        )


def test_the_table(peerlane):
    finished = peerlane.run("latency --repeat 20")
    assert finished.returncode == 0, finished.stderr
    assert "call to completion" in finished.stdout
    assert "The bytes were verified." in finished.stdout
