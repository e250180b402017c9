"""`encrypt`, the options for other machines, and `rdma` on the simulated verbs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, random_array, run_program

VERBS = Path(os.environ.get("PEERLANE_SIM_DIR", "")).parent / "sim-verbs"
COUNT = 1 << 18


def test_two_processes_encrypt_and_refuse_a_third_party_in_clear(remote):
    remote.run("ctx = peerlane.Context(lanes='tcp', encrypt=True); values = random_array(n)", n=COUNT)
    token = remote.get("ctx.register_memory(values).share()")
    with peerlane.Context(encrypt=True) as ctx:
        received = np.zeros(COUNT, "int32")
        transfer = ctx.copy(ctx.register_memory(received), ctx.open(token))
        transfer.wait(PATIENCE)
        assert_same(received, random_array(COUNT))
        assert (transfer.lane, "TLS" in transfer.route.method) == ("tcp", True)
    with peerlane.Context() as in_clear, pytest.raises(peerlane.Unsupported, match="encrypt=True"):
        in_clear.open(token, PATIENCE)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"encrypt": True, "lanes": "rdma,tcp"}, ValueError, "in clear"),
        ({"advertise": "192.0.2.1"}, ValueError, "listen"),
        ({"listen": "127.0.0.1", "advertise": "not/a/host"}, ValueError, "advertise"),
        ({"gid_index": 256}, ValueError, "gid_index"),
        ({"nics": [0]}, TypeError, "nics takes names"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        peerlane.Context(**options)


@pytest.mark.skipif(not (VERBS / "libibverbs.so.1").exists(), reason="there are no simulated verbs")
def test_rdma_and_its_rails():
    output = run_program(
        """
        import json, os
        import peerlane
        with peerlane.Context(lanes="rdma", nics="sim0") as ctx:
            with peerlane.Context(lanes=["rdma"], nics=["sim1"]) as other:
                sent, received = os.urandom(1 << 20), bytearray(1 << 20)
                far = ctx.open(other.register_memory(sent).share())
                transfer = ctx.copy(ctx.register_memory(received), far)
                transfer.wait()
                assert (transfer.lane, received == sent) == ("rdma", True)
                print(json.dumps([far.peer.id, ctx.stats()["rails"]]))
        """,
        env={"LD_LIBRARY_PATH": str(VERBS)},
    )
    peer, rails = json.loads(output)
    (rail,) = (each for each in rails if each["lane"] == "rdma")
    assert (rail["peer"], rail["near"], rail["far"]) == (peer, "sim0", "sim1")
    assert (rail["bytes"], rail["failures"], rail["trouble"]) == (1 << 20, 0, None)
    assert rail["work_requests"] > 0
