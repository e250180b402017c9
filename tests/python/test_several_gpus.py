"""For the simulated "cube_mesh", in which GPU 0 reaches GPUs 1 to 4, and the others only by a relay."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import peerlane

pytestmark = pytest.mark.skipif(
    os.environ.get("PEERLANE_SIM_MACHINE") != "cube_mesh", reason="test_simulated.py runs these"
)
SIZE = 1 << 20


@pytest.fixture(autouse=True)
def _forget():
    yield
    peerlane.clear_cache()


def copy_between(src, dst, **options):
    """The route of a copy whose bytes arrived."""
    data = np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8)
    with peerlane.Context(**options) as ctx:
        source, destination = (ctx.allocate(SIZE, "uint8", f"cuda:{gpu}") for gpu in (src, dst))
        ctx.copy(source, data).wait()
        transfer = ctx.copy(destination, source)
        transfer.wait()
        assert np.array_equal(destination.numpy(), data)
        return transfer.route


def test_discover():
    machine = peerlane.Topology.discover()
    gpu = machine.device("cuda:3")
    assert (gpu.id, gpu.cuda_index, gpu.unified_addressing) == ("GPU3", 3, True)
    assert machine.device(gpu.uuid) == machine.device(gpu.bus_id) == gpu
    assert gpu.compute_capability >= (7, 0)
    assert {link.far_end for link in gpu.nvlinks} == {"gpu"}
    assert machine.route(0, 5).kind == "relay"


def test_can_access_peer_from_many_threads():
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda gpu: peerlane.can_access_peer(0, f"cuda:{gpu}"), range(8))
    assert list(answers) == [True] * 5 + [False] * 3


def test_a_driver_error_is_false_with_one_warning(caplog):
    assert [peerlane.can_access_peer(0, 40) for _ in range(2)] == [False, False]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_enable_and_disable():
    peerlane.enable_peer_access(2, "cuda:3")
    assert (peerlane.peer_access_enabled(2, 3), peerlane.peer_access_enabled(3, 2)) == (True, False)
    with pytest.raises(peerlane.Unsupported):
        peerlane.enable_peer_access(0, 5)
    assert not peerlane.peer_access_enabled()
    peerlane.enable_peer_access()
    assert peerlane.peer_access_enabled()
    peerlane.disable_peer_access(2, 3)
    assert (peerlane.peer_access_enabled(2, 3), peerlane.peer_access_enabled(3, 2)) == (False, True)
    peerlane.disable_peer_access()
    assert not peerlane.peer_access_enabled(3, 2)
    peerlane.enable_peer_access()


def test_trials():
    assert peerlane.try_peer_access(0, 1)
    refused = peerlane.try_peer_access(0, 5)
    assert (bool(refused), refused.outcome) == (False, "unsupported")


@pytest.mark.parametrize(
    ("dst", "routing", "kind"),
    [
        (1, None, "direct"),
        (1, peerlane.Routing(max_peer_class="none"), "staged"),
        (5, peerlane.Routing(relays=[4]), "relay"),
    ],
)
def test_a_context_follows_its_routing(dst, routing, kind):
    assert copy_between(0, dst, routing=routing).method.startswith(kind)


def test_a_measurement_replaces_the_estimate(tmp_path):
    before = peerlane.Topology.discover()
    measured = peerlane.measure_bandwidth(6, "cuda:7", SIZE, repeats=1)
    assert (measured.route, measured.nbytes, measured.both_ways) == ("direct", SIZE, False)
    assert before.link(6, 7).bandwidth.source != "measured"

    before.record(measured)
    peerlane.Topology.discover().save(tmp_path / "machine.json")
    for machine in (before, peerlane.Topology.load(tmp_path / "machine.json")):
        assert machine.link(6, 7).bandwidth.source == "measured"
        assert machine.link(6, 7).bandwidth.gb_per_s == pytest.approx(float(measured))

    staged = peerlane.measure_bandwidth(
        6, 7, 4096, both_ways=True, routing=peerlane.Routing(max_peer_class="none")
    )
    assert (staged.route, staged.both_ways) == ("staged", True)
