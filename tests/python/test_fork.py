"""A child that is forked after peerlane has started, as a data loader is."""

import pytest

import peerlane
from support import PATIENCE, run_program

START = """
    import os, signal, sys, threading, warnings
    import peerlane
    warnings.simplefilter("ignore", DeprecationWarning)

    def in_child(work):
        if os.fork() == 0:
            signal.alarm(30)
            work()
            sys.exit()
        assert os.wait()[1] == 0

    def fetches(ctx, token):
        return ctx.open(token).numpy().tobytes() == b"abc"

    ctx, other = peerlane.Context(), peerlane.Context(lanes="shm,tcp")
    token = other.register_memory(b"abc").share()
    far, near = ctx.open(token), ctx.register_memory(bytearray(3))
"""


def test_inherited_objects_raise_and_the_parent_is_unharmed():
    run_program(
        START
        + """
    peer, ready, plan = ctx.connect(other.address), ctx.signal(), ctx.plan(near, far)
    buffer = bytearray(3)
    pending = peer.recv(buffer)

    def use_and_drop_everything():
        calls = [
            "ctx.copy(near, far)", "ctx.open(token)", "ctx.next_event(0)", "ctx.stats()", "ctx.accept(0)",
            "ctx.allocate(1, 'uint8')", "other.revoke(token)", "near.share()", "far.numpy()", "plan.start()",
            "peer.send(b'x')", "peer.notify(b'x')", "peer.flush()", "ready.post()", "ready.wait(1)",
            "pending.wait()", "pending.cancel()", "pending.error",
        ]
        for call in calls:
            try:
                eval(call, globals())
            except peerlane.Error as error:
                assert "parent process" in str(error), (call, error)
            else:
                raise AssertionError(call)
        assert pending.done() and not peer.connected
        near.close(), ctx.close(), other.close()
        for name in "ctx other far near peer ready plan pending".split():
            del globals()[name]

    in_child(use_and_drop_everything)
    other.accept().send(b"xyz")
    pending.wait()
    plan.start().wait()
    assert buffer == b"xyz" and fetches(ctx, token) and ctx.next_event(0) is None
    """
    )


def test_a_new_context_works_in_a_child_whatever_the_parents_threads_were_doing():
    run_program(
        START
        + """
    def connect_again_and_again():
        while not done.is_set():
            with peerlane.Context() as visitor:
                assert fetches(visitor, token)

    def use_a_new_context():
        sockets = [fd for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2 and is_socket(fd)]
        assert not sockets
        for lane in ("shm", "tcp"):
            with peerlane.Context(lanes=lane) as own:
                assert fetches(own, token)
        os._exit(0)

    def is_socket(fd):
        return os.path.exists(path := f"/proc/self/fd/{fd}") and os.readlink(path).startswith("socket:")

    fetches(ctx, token)  # Its imports.
    done = threading.Event()
    busy = threading.Thread(target=connect_again_and_again)
    busy.start()
    try:
        for _ in range(20):
            in_child(use_a_new_context)
    finally:
        done.set()
        busy.join()
    """
    )


def test_a_child_keeps_no_mapping_of_a_peers_memory(remote):
    remote.run("ctx = peerlane.Context()")
    token = remote.get("ctx.allocate(1 << 20, 'uint8').share()")
    run_program(
        START
        + f"""
    def is_mapped():
        return "memfd:peerlane (deleted)" in open("/proc/self/maps").read()

    assert not is_mapped()
    ctx.open({token!r}).numpy()
    assert is_mapped()
    in_child(lambda: sys.exit(is_mapped()))
    """
    )


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_a_parents_death_is_seen_though_its_child_lives(remote, lane):
    remote.run(f"ctx = peerlane.Context(lanes={lane!r})")
    with peerlane.Context(peer_timeout=3600) as ctx:
        ctx.open(remote.get("ctx.register_memory(b'abc').share()")).numpy()
        # The child ends once this process closes the pipe that it has inherited.
        remote.run("""
            import os, select, sys, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            if os.fork() == 0:
                hangup = select.poll()
                hangup.register(int(sys.argv[1]), 0)
                hangup.poll()
                os._exit(0)
        """)
        remote.kill()
        assert ctx.next_event(PATIENCE).kind == "lost"
