"""RDMA on the simulated verbs, rails, TLS, and the doctor between two sides."""

import contextlib

import pytest

SMALL = "contiguous --size 2MiB --device cpu"


def statuses(report, check):
    return {each["subject"]: each["status"] for each in report["findings"] if each["check"] == check}


@contextlib.contextmanager
def listening(command, arguments):
    with command.start(f"{arguments} --listen 127.0.0.1:0") as process:
        process.address = process.stdout.readline().strip()
        yield process


def test_bench_on_rdma_counts_work_requests_and_has_no_ceiling(rdma):
    for result in rdma.bench("kv-70b-tp8 --device cpu --lane rdma --op both")["results"]:
        assert (result["lane"], result["ceiling"], result["share"]) == ("rdma", None, None)
        assert sum(rail["bytes"] for rail in result["rails"]) == 3 * result["bytes"]
        assert sum(rail["share"] for rail in result["rails"]) == pytest.approx(1)
        assert result["work_requests_per_mib"] > 0
    table = rdma.run(f"bench {SMALL} --lane rdma --repeat 1").stdout
    assert "rdma rail sim" in table
    assert "work requests for each MiB" in table


def test_bench_with_tls_keeps_a_ceiling_in_clear(peerlane):
    with listening(peerlane, "bench --encrypt") as listener:
        (result,) = peerlane.bench(f"{SMALL} --lane tcp --encrypt --connect {listener.address}")["results"]
        assert listener.wait(timeout=30) == 0
    assert "TLS" in result["route"]["method"]
    assert "bare TCP" in result["ceiling"]["name"]
    assert result["work_requests_per_mib"] is None


def test_bench_refuses_rdma_with_tls(peerlane):
    finished = peerlane.run(f"bench {SMALL} --lane rdma --encrypt")
    assert finished.returncode == 2
    assert "in clear" in finished.stderr


def test_topo_lists_the_ports_of_this_machine_only(rdma):
    command = rdma.given(PEERLANE_SIM_NICS="sim0:ib:100,sim1:down")
    saved = command.run("topo --json").stdout
    network = command.json("topo")["network"]
    up, down = network["rdma_ports"]
    assert (up["name"], up["link_layer"], up["mbit_per_s"]) == ("sim0", "InfiniBand", 100_000)
    assert (len(up["gids"]), up["obstacle"]) == (1, None)
    assert "not active" in down["obstacle"]
    assert "100 Gb/s" in command.run("topo").stdout
    assert "network" not in command.json("topo --from -", input=saved)


def test_doctor_tries_rdma_and_explains_a_dead_port(rdma):
    report = rdma.given(PEERLANE_SIM_NICS="sim0,sim1:down", CUDA_VISIBLE_DEVICES="").json("doctor")
    assert statuses(report, "rdma_port") == {"sim0": "ok", "sim1": "warning"}
    assert statuses(report, "rdma") == statuses(report, "tls") == {"host": "ok"}


@pytest.mark.parametrize(("way", "status"), [("dmabuf", "ok"), ("none", "warning"), ("corrupt", "failed")])
def test_doctor_tries_gpudirect(rdma, simulated, way, status):
    libraries = ":".join(each.environment["LD_LIBRARY_PATH"] for each in (rdma, simulated))
    command = rdma.given(LD_LIBRARY_PATH=libraries, PEERLANE_SIM_NICS="sim0", PEERLANE_SIM_GPUDIRECT=way)
    report = command.json("doctor", status=int(status == "failed"))
    assert statuses(report, "gpudirect") == {"GPU0-sim0": status}


def test_doctor_between_two_sides(rdma):
    command = rdma.given(CUDA_VISIBLE_DEVICES="")
    with listening(command, "doctor") as listener:
        report = command.json("doctor --connect -", input=listener.address)
        assert listener.wait(timeout=30) == 0
    assert statuses(report, "tcp") == statuses(report, "rdma") == {"host": "ok"}
    assert statuses(report, "rail")["rdma sim0 to sim0"] == "ok"

    report = command.json(f"doctor --connect {listener.address}", status=1)
    assert statuses(report, "connection") == {None: "failed"}
