"""Stream order, signals and graphs between two processes, under each of PyTorch's allocators."""

from contextlib import ExitStack

import pytest

from support import Remote

pytestmark = pytest.mark.gpu

ALLOCATORS = {
    "default": "expandable_segments:False",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
FAST = ("cuda_ipc", False)  # The lane, and whether it is a fallback.
SUM_OF_REPLAYS = 1000 * 1001 // 2


@pytest.fixture(scope="module")
def processes(cuda):
    """All six start at once, since importing PyTorch takes seconds."""
    with ExitStack() as stack:
        pairs = {name: [stack.enter_context(Remote()) for _ in range(2)] for name in ALLOCATORS}
        for name, pair in pairs.items():
            for process in pair:
                process.start(
                    """
                    import os
                    os.environ.pop("PYTORCH_ALLOC_CONF", None)
                    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = configuration
                    from torch_side import *
                    side = Side()
                    """,
                    configuration=ALLOCATORS[name],
                )
        yield pairs


@pytest.fixture(scope="module", params=ALLOCATORS)
def sides(request, processes):
    a, b = processes[request.param]
    assert a.get("side.allocator()") == b.get("side.allocator()") == request.param
    a.run("side.meet(side.ctx.connect(address))", address=b.get("side.ctx.address"))
    b.run("side.meet(side.ctx.accept())")
    return a, b


@pytest.mark.parametrize("planned", [False, True], ids=["copy", "plan"])
def test_a_put(sides, planned):
    a, b = sides
    b.run("side.hold(0)")
    assert a.get(f"side.put(1, {planned})") == FAST
    assert b.get("side.holds(1)")


@pytest.mark.parametrize("planned", [False, True], ids=["copy", "plan"])
def test_a_get(sides, planned):
    a, b = sides
    b.run("side.hold(2)")
    assert a.get(f"side.get(2, {planned})") == FAST


def test_a_large_message(sides):
    a, b = sides
    a.start("route = side.send(3, COUNT - 1)")
    assert b.get("side.recv(3, COUNT - 1)") == a.get("route") == FAST


def test_a_small_message(sides):
    a, b = sides
    a.start("_, fallback = side.send(4, 100)")
    assert (b.get("side.recv(4, 100)")[1], a.get("fallback")) == (False, False)


def test_each_layer_is_read_once_its_signal_has_come(sides):
    a, b = sides
    b.run("side.hold(0); side.queue_reads_of_layers()")
    assert not b.get("side.stream.query()")
    assert a.get("side.put_layers(5)") == {FAST}
    assert b.get("side.has_read_layers(5)")


def test_a_graph_of_copies(sides):
    a, _ = sides
    assert a.get("side.replay(side.put_and_get)") == (SUM_OF_REPLAYS, SUM_OF_REPLAYS)
    assert a.get("side.destroy_graph()") == [None, None]


def test_graphs_in_which_both_sides_send_first(sides):
    for side in sides:
        side.start("sums = side.replay(side.send_and_recv)")
    assert [side.get("sums") for side in sides] == [(SUM_OF_REPLAYS, SUM_OF_REPLAYS)] * 2
    assert [side.get("side.destroy_graph()") for side in sides] == [[None, None]] * 2
