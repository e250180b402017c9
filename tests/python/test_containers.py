"""Surroundings that are less friendly than a developer's machine. Each gets the best lane that works."""

import os
import re
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

import peerlane
from support import PATIENCE, Remote, assert_same, random_array

SIZE = 1 << 20
UNSHARE = ["unshare", "--map-root-user"]
OWN_PIDS = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc"]


def in_shell(command):
    return ["sh", "-c", f'{command} && exec "$@"', "sh"]


WITHOUT_DEV_SHM = [*UNSHARE, "--mount", *in_shell("mount -t tmpfs -o ro,size=4k none /dev/shm")]


@pytest.fixture
def container():
    """Starts an interpreter under a command, with a context."""
    with ExitStack() as stack:

        def start(under, first=""):
            if under and subprocess.run([*under, "true"], capture_output=True).returncode != 0:
                lack = pytest.fail if os.environ.get("PEERLANE_TEST_REQUIRE_NETWORK") else pytest.skip
                lack(f"`{' '.join(under)}` is not allowed here")
            remote = stack.enter_context(Remote(under))
            remote.run(f"import os\n{first}\nctx = peerlane.Context(peer_timeout=3600)")
            return remote

        yield start


def routes_between(asker, owner):
    """Gets from memory of both kinds and puts into it, and checks the bytes. Gives the routes of the gets."""
    owner.run(
        f"""
        allocated = ctx.allocate({SIZE}, "uint8")
        arrays = {{"allocated": np.from_dlpack(allocated), "ordinary": np.empty({SIZE}, "uint8")}}
        for array in arrays.values():
            array[:] = random_array({SIZE}, "uint8", 1)
        """
    )
    routes = {}
    for kind in ("allocated", "ordinary"):
        asker.run(
            f"""
            far, fetched = ctx.open(token), np.zeros({SIZE}, "uint8")
            get = ctx.copy(ctx.register_memory(fetched), far)
            ctx.copy(far, random_array({SIZE}, "uint8", 2), after=[get]).wait()
            """,
            token=owner.get(f"ctx.register_memory(arrays[{kind!r}]).share(writable=True)"),
        )
        assert_same(asker.get("fetched"), random_array(SIZE, "uint8", 1))
        assert_same(owner.get(f"arrays[{kind!r}]"), random_array(SIZE, "uint8", 2))
        routes[kind] = asker.get("str(get.route)")
    return routes


def assert_shm_without_ptrace(routes):
    assert re.match("shm: .*mapp", routes["allocated"])
    assert re.match(r"shm: .*ring[\s\S]*ptrace", routes["ordinary"])


@pytest.mark.parametrize("under", [[*UNSHARE, "--ipc", "--uts"], WITHOUT_DEV_SHM], ids=["ipc", "no /dev/shm"])
def test_other_namespaces_keep_shm(container, under):
    inside, outside = container(under), container([])
    for routes in (routes_between(inside, outside), routes_between(outside, inside)):
        assert all(route.startswith("shm: ") for route in routes.values()), routes


def test_equal_pids_are_not_taken_for_one_process(container):
    one, another = container(OWN_PIDS), container(OWN_PIDS)
    assert one.get("os.getpid()") == another.get("os.getpid()") == 1
    assert_shm_without_ptrace(routes_between(one, another))


def test_the_death_of_a_peer_out_of_sight_ends_its_leases(container, ctx):
    writer = container(OWN_PIDS)
    token = ctx.allocate(64 * SIZE, "uint8").share(writable=True)
    writer.run(
        "far = ctx.open(token); ones = np.ones(far.shape, 'uint8'); ctx.copy(far, ones).wait()", token=token
    )
    writer.start("while True: ctx.copy(far, ones); ctx.copy(far, ones).wait()")
    writer.kill()
    assert ctx.next_event(PATIENCE).kind == "lost"
    assert ctx.revoke(token, PATIENCE)


def test_another_user_keeps_shm(container):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    # What is imported later may lie where that user cannot read.
    become = "random_array(1); peerlane.copy(np.zeros(1), np.ones(1)); os.setgid({0}); os.setuid({0})"
    one, another = container([], become.format(60001)), container([], become.format(60002))
    assert_shm_without_ptrace(routes_between(one, another))


def test_a_refused_ptrace_leaves_the_rings(container):
    # In another user namespace, so that it has no privilege over the owner.
    asker = container(UNSHARE)
    owner = container([], "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # Not dumpable.")
    assert_shm_without_ptrace(routes_between(asker, owner))


def test_another_network_namespace_is_named(container, ctx):
    isolated = container([*UNSHARE, "--net"])
    with pytest.raises(peerlane.PeerLost, match="network namespace"):
        ctx.open(isolated.get("ctx.allocate(1, 'uint8').share()"))


def test_little_lockable_memory_is_no_obstacle_on_the_host(container):
    scant = container(["prlimit", "--memlock=0", *UNSHARE])
    assert all(route.startswith("shm: ") for route in routes_between(scant, container([])).values())


def test_more_memory_than_there_is_is_an_error_and_no_sigbus(ctx):
    with pytest.raises(peerlane.Error, match="more memory than this machine has"):
        ctx.allocate(1 << 41, "uint8")


@pytest.mark.parametrize("lane", ["shm", "tcp"])
@pytest.mark.parametrize("short", ["owner", "asker"])
def test_each_shortage_of_descriptors_is_named_and_passes(container, short, lane):
    owner, asker = container([]), container([])
    sides = {"owner": owner, "asker": asker}
    sides[short].run("""
        import logging, resource
        logging.disable()
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        hoard = []

        def leave_free(count):
            try:
                while True:
                    hoard.append(os.dup(0))
            except OSError:
                for _ in range(min(count, len(hoard))):
                    os.close(hoard.pop())
    """)
    expected = random_array(SIZE, "uint8")
    owner.run(
        f"region = ctx.allocate({SIZE}, 'uint8'); np.from_dlpack(region)[:] = expected", expected=expected
    )
    token = owner.get("region.share()")
    # Python needs descriptors too, for what it imports on first use.
    asker.run("import logging; logging.disable(); ctx.allocate(1, 'uint8').numpy()")
    outcomes = []
    for free in [*range(8), 100]:
        sides[short].run("leave_free(100)")
        asker.run(f"ctx.close(); ctx = peerlane.Context(lanes={lane!r}, peer_timeout=3600)")
        sides[short].run(f"leave_free({free})")
        try:
            outcomes.append(np.array_equal(asker.get("ctx.open(token).numpy()", token=token), expected))
        except peerlane.Error as error:
            outcomes.append("named" if "ulimit -n" in str(error) else f"with {free} free: {error}")
    assert set(outcomes) == {True, "named"}
    assert outcomes[-1] is True
