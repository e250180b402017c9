import json

import numpy as np
import pytest

import peerlane
from peerlane import Routing, Topology
from support import run_program

# GPU1 has NVLinks to both of the others, which have none between them.
CHAIN = """\
\tGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV4\tSYS\tPIX\tSYS\t0-7\t0
GPU1\tNV4\t X \tNV2\tNODE\tSYS\t0-7\t0
GPU2\tSYS\tNV2\t X \tSYS\tPXB\t8-15\t1
NIC0\tPIX\tNODE\tSYS\t X \tSYS
NIC1\tSYS\tSYS\tPXB\tSYS\t X

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_1
"""
STATUS = """\
GPU 0: Example GPU (UUID: GPU-00000000-0000-0000-0000-000000000001)
\t Link 0: 25 GB/s
\t Link 1: 25 GB/s
\t Link 2: 25 GB/s
\t Link 3: 25 GB/s
\t Link 4: <inactive>
"""


@pytest.fixture
def chain():
    return Topology.parse(CHAIN)


def test_devices_and_what_is_unknown(chain):
    gpu = chain.gpus[2]
    assert (gpu.id, gpu.numa_node, gpu.cpus) == ("GPU2", 1, "8-15")
    assert {gpu.name, gpu.bus_id, gpu.uuid, gpu.memory_bytes, gpu.compute_capability, gpu.pcie.width} == {
        None
    }
    assert [(nic.id, nic.name) for nic in chain.nics] == [("NIC0", "mlx5_0"), ("NIC1", "mlx5_1")]
    assert repr(chain.nics[0]) == "<peerlane.Nic id='NIC0' name='mlx5_0'>"
    with pytest.raises(AttributeError):
        gpu.name = "another"


def test_links(chain):
    link = chain.links["GPU0"]["GPU1"]
    assert (link.link_class, link.nvlinks, link.nvswitch, link.peer_access) == ("NV4", 4, False, "unknown")
    assert link.bandwidth.source != "measured"
    assert link.bandwidth.gb_per_s > chain.link(1, 2).bandwidth.gb_per_s
    assert chain.links["GPU2"]["NIC1"].link_class == "PXB"
    assert link == chain.link(0, 1) != chain.link(1, 2)


@pytest.mark.parametrize("name", ["GPU1", "cuda:1", "1", 1, np.int64(1)])
def test_the_names_of_a_gpu(chain, name):
    assert chain.device(name) == chain.gpus[1]
    assert chain.link(name, chain.device("mlx5_0")).link_class == "NODE"


def test_a_torch_device_is_a_name(chain, torch):
    assert chain.device(torch.device("cuda", 2)).id == "GPU2"
    assert peerlane.can_access_peer(torch.device("cuda", 2), "cuda:2")
    with pytest.raises(ValueError, match="not a GPU"):
        peerlane.can_access_peer(torch.device("cpu"), 0)


def test_dumps_combine_from_files_and_from_memory(tmp_path):
    paths = [tmp_path / "topo.txt", tmp_path / "status.txt"]
    paths[0].write_text(CHAIN, encoding="utf-16")
    paths[1].write_text(STATUS)
    machine = Topology.load(paths)
    assert (
        machine == Topology.load(tuple(map(str, paths))) == Topology.parse([CHAIN.encode("utf-16"), STATUS])
    )
    assert machine != Topology.load(paths[0])
    assert machine.gpus[0].name == "Example GPU"
    assert [link.active for link in machine.gpus[0].nvlinks] == [True] * 4 + [False]
    assert (machine.nvlink_gb_per_s(0), machine.nvlink_gb_per_s(1)) == (100, None)


def test_json_reads_back(chain, tmp_path):
    chain.save(tmp_path / "machine.json")
    assert Topology.load(tmp_path / "machine.json") == chain
    assert json.loads(chain.to_json())["links"]["GPU0"]["GPU1"]["class"] == "NV4"


def test_what_a_topology_gave_outlives_it():
    links = Topology.parse(STATUS).gpus[0].nvlinks
    Topology.parse(CHAIN)
    assert [link.index for link in links] == [0, 1, 2, 3, 4]


def test_routes(chain):
    route = chain.route(0, 2, 1 << 30)
    assert (route.kind, route.hops) == ("relay", ["GPU0", "GPU1", "GPU2"])
    assert [(step.src, step.dst, step.link) for step in route.steps] == [
        ("GPU0", "GPU1", "NV4"),
        ("GPU1", "GPU2", "NV2"),
    ]
    assert route.bandwidth.gb_per_s == chain.link(1, 2).bandwidth.gb_per_s
    assert route.reasons[0] in str(route)
    assert chain.widest_path(0, 2).hops == route.hops
    assert (chain.nearest_nic(2).nic, chain.nearest_nic(2).link_class) == ("NIC1", "PXB")
    assert Topology.parse(STATUS).nearest_nic(0) is None


def test_routing_steers_a_route(chain):
    assert chain.route(0, 2, routing=Routing(relays=[])).kind != "relay"
    assert chain.route(0, 1, routing=Routing(max_peer_class="none")).kind == "staged"
    assert chain.route(0, 1, 100, Routing(min_peer_size=101)).kind == "staged"
    movers = [chain.route(0, 1, routing=Routing(peer_mode=mode)).steps[0].mover for mode in ("read", "write")]
    assert movers == ["GPU1", "GPU0"]
    assert [chain.route(0, 1, run_size=size).engine for size in (None, 256)] == ["copy_engine", "kernel"]
    assert chain.widest_path(0, 2, Routing(max_peer_class="none")) is None


def test_routing_prints_as_it_was_given():
    routing = Routing(max_peer_class="pxb", relays=["cuda:3", 1], peer_mode="write", trial_timeout=0.5)
    assert (
        repr(routing)
        == "<peerlane.Routing max_peer_class='PXB' peer_mode='write' relays=[3, 1] trial_timeout=0.5>"
    )
    assert len({Routing(), Routing(), routing}) == 2


@pytest.mark.parametrize(
    ("call", "error", "hint"),
    [
        (lambda t: t.link("GPU0", "GPU7"), ValueError, "GPU7"),
        (lambda t: t.device(1.0), TypeError, "float"),
        (lambda t: t.route(0, 1, -1), ValueError, "size"),
        (lambda t: t.route(0, 1, 1e9), TypeError, "size"),
        (lambda t: t.route(0, 1, routing="fast"), TypeError, "Routing"),
        (lambda t: t.save("/nonexistent/machine.json"), peerlane.Error, "nonexistent"),
        (lambda t: Topology.load("/nonexistent"), peerlane.Error, "nonexistent"),
        (lambda t: Topology.load("/nonexistent"), FileNotFoundError, "nonexistent"),
        (lambda t: Topology.load([]), ValueError, "at least one"),
        (lambda t: Topology.load(3), TypeError, "int"),
        (lambda t: Topology.parse([CHAIN, "hello"]), ValueError, "text 2"),
        (lambda t: Topology.parse(CHAIN.replace("PXB", "PXQ").encode() + b"\xff"), ValueError, "PXQ"),
        (lambda t: Routing(peer_mode="sideways"), ValueError, "write"),
        (lambda t: Routing(relays="12"), TypeError, "list"),
        (lambda t: peerlane.Context(routing={"relays": []}), TypeError, "peerlane.Routing, not dict"),
        (lambda t: Routing(prefer_nvlink="no"), TypeError, "prefer_nvlink must be True or False"),
        (lambda t: peerlane.Context(routing=Routing(trial_timeout=-1)), ValueError, "trial_timeout"),
        (lambda t: peerlane.can_access_peer(-1, 0), ValueError, "-1"),
        (lambda t: peerlane.can_access_peer(2**70, 0), ValueError, "GPU"),
        (lambda t: peerlane.can_access_peer(True, 0), TypeError, "bool"),
        (lambda t: peerlane.can_access_peer("cpu", 0), ValueError, "not a GPU"),
        (lambda t: peerlane.enable_peer_access(0), TypeError, "two GPUs"),
        (lambda t: peerlane.disable_peer_access(timeout=-1), ValueError, "timeout"),
    ],
)
def test_bad_input(chain, call, error, hint):
    with pytest.raises(error, match=hint):
        call(chain)


def test_without_a_gpu():
    source = """
        import peerlane, pytest
        assert peerlane.can_access_peer(1, "cuda:1")
        assert not peerlane.can_access_peer(0, 1)
        assert not peerlane.peer_access_enabled(0, 1) and not peerlane.peer_access_enabled()
        peerlane.clear_cache()
        assert all(gpu.cuda_index is None for gpu in peerlane.Topology.discover().gpus)
        for call in peerlane.enable_peer_access, peerlane.measure_bandwidth:
            with pytest.raises(peerlane.Unsupported):
                call(0, 1)
    """
    run_program(source, env={"CUDA_VISIBLE_DEVICES": ""})
