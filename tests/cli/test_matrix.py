import pytest

SMALL = "bench --matrix --size 1MiB --repeat 1"


@pytest.fixture
def mesh(simulated):
    """GPU0 reaches GPU5 only through GPU4."""
    return simulated.given(PEERLANE_SIM_MACHINE="cube_mesh", CUDA_VISIBLE_DEVICES="0,5,4")


def test_every_pair_is_measured_and_saved(mesh, tmp_path):
    report = mesh.json(f"{SMALL} --save machine.json", cwd=tmp_path)
    assert report["bytes"] == 2**20
    assert [gpu["id"] for gpu in report["gpus"]] == list(report["pairs"]) == ["GPU0", "GPU5", "GPU4"]
    assert [pair["route"] for pair in report["pairs"]["GPU0"].values()] == ["direct", "relay", "direct"]
    for row in report["pairs"].values():
        for pair in row.values():
            assert min(pair["gb_per_s"], pair["both_ways_gb_per_s"], pair["latency_seconds"]) > 0

    saved = mesh.json("route GPU0 GPU4 --from machine.json --relays none", cwd=tmp_path)
    assert saved["estimate"] is False
    assert saved["gb_per_s"] == pytest.approx(report["pairs"]["GPU0"]["GPU4"]["gb_per_s"], rel=0.01)


def test_a_pair_that_failed_its_trial_is_saved_as_staged(simulated, tmp_path):
    broken = simulated.given(
        PEERLANE_SIM_MACHINE="pcie", PEERLANE_SIM_FAULTS="corrupt:0-1", CUDA_VISIBLE_DEVICES="0,1"
    )
    finished = broken.run(f"{SMALL} --save machine.json", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert "column: 2 " in finished.stdout, "the heading counts the visible GPUs"
    for pair in ["0 1", "1 0"]:
        route = simulated.json(f"route {pair} --from machine.json", cwd=tmp_path)
        assert route["kind"] == "staged"
        assert any("a trial corrupted" in reason for reason in route["reasons"])
    assert simulated.json("route 2 3 --from machine.json", cwd=tmp_path)["kind"] == "direct"


def test_the_tables_of_one_gpu(simulated):
    finished = simulated.run(SMALL)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("\nGPU0 ") == 4
    assert "The bytes were verified." in finished.stdout


def test_without_a_gpu_there_is_nothing_to_measure(peerlane):
    finished = peerlane.given(CUDA_VISIBLE_DEVICES="").run(SMALL)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "GPU" in finished.stderr or "NVIDIA driver" in finished.stderr
