"""Who keeps what alive, the GIL, Ctrl-C, and exit."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import peerlane
from support import assert_same, eventually, random_array, run_program


def watched_region(ctx):
    """A region that alone holds its array, and a weak reference to the array."""
    values = random_array(1000)
    return ctx.register_memory(values), weakref.ref(values)


@pytest.mark.parametrize(
    "holder",
    [
        lambda ctx, region: region,
        lambda ctx, region: region[1:][[3, 1]],
        lambda ctx, region: ctx.register_memory({"x": region}),
        lambda ctx, region: ctx.plan(region[:2], region[2:4]),
        lambda ctx, region: np.from_dlpack(region),
    ],
    ids=["region", "view", "bundle", "plan", "export"],
)
def test_a_tensor_lives_as_long_as_what_uses_it(ctx, holder):
    region, tensor = watched_region(ctx)
    held = holder(ctx, region)
    del region
    gc.collect()
    ctx.stats()
    assert tensor() is not None
    del held
    eventually(lambda: tensor() is None)


@pytest.mark.parametrize(
    "end", [peerlane.Context.revoke, lambda ctx, _: ctx.close()], ids=["revoke", "close"]
)
def test_a_share_holds_the_tensor_until_it_ends(ctx, other, end):
    region, tensor = watched_region(ctx)
    token = region.share()
    del region
    far = other.open(token)
    assert_same(far.numpy(), random_array(1000))
    end(ctx, token)
    assert tensor() is None


def test_closing_a_region_lets_the_tensor_go_though_views_remain(ctx):
    region, tensor = watched_region(ctx)
    with region:
        view = region[1:]
        view.share()
    assert tensor() is None
    with pytest.raises(peerlane.Revoked):
        view.numpy()


def test_releases_do_not_depend_on_the_main_thread(ctx):
    alive = []

    def use_and_close():
        region, tensor = watched_region(ctx)
        region.close()
        alive.append(tensor() is not None)

    thread = threading.Thread(target=use_and_close)
    thread.start()
    thread.join()
    assert alive == [False]


def test_a_library_thread_releases_a_tensor_with_no_further_call(ctx):
    region, tensor = watched_region(ctx)
    region.share(ttl=0.05)
    del region
    eventually(lambda: tensor() is None)


def test_a_finished_transfer_does_not_hold_its_source(ctx):
    source = random_array(4)
    tensor = weakref.ref(source)
    transfer = ctx.copy(ctx.allocate(4, "int32"), source)
    del source
    transfer.wait()
    eventually(lambda: tensor() is None)


def test_a_finalizer_may_call_peerlane(ctx):
    region, tensor = watched_region(ctx)
    results = []
    weakref.finalize(tensor(), lambda: results.append(ctx.register_memory(b"abc").nbytes))
    region.close()
    assert results == [3]


def test_a_registered_buffer_cannot_be_resized(ctx):
    buffer = bytearray(8)
    with ctx.register_memory(buffer), pytest.raises(BufferError):
        buffer.extend(b"more")
    buffer.extend(b"more")


def test_replacing_a_parameters_data_does_not_free_registered_memory(ctx, torch):
    values = random_array(1000, "float32")
    memory = weakref.ref(values)
    parameter = torch.nn.Parameter(torch.from_numpy(values))
    del values
    with ctx.register_memory(parameter):
        parameter.data = torch.zeros(1)
        assert memory() is not None
    assert memory() is None


def test_an_export_outlives_its_region_and_context():
    with peerlane.Context() as ctx, ctx.allocate(1 << 20, "uint8") as region:
        exported = np.from_dlpack(region)
        exported[:] = 7
    del ctx, region
    assert (exported == 7).all()


def test_a_dropped_context_closes(ctx):
    owner = peerlane.Context()
    token = owner.allocate(1, "uint8").share()
    del owner
    with pytest.raises(peerlane.PeerLost):
        ctx.open(token)


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx, dst, src: ctx.next_event(0.05),
        lambda ctx, dst, src: peerlane.copy(dst, src),
        lambda ctx, dst, src: ctx.copy(ctx.register_memory(dst), src).wait(),
    ],
    ids=["next_event", "plain copy", "copy"],
)
def test_the_gil_is_released(ctx, call):
    dst, src = bytearray(1 << 24), bytes(1 << 24)
    gate, ran = threading.Lock(), []
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    thread.start()
    call(ctx, dst, src)  # Any imports happen now.

    # With no forced switches, the thread runs only if the call lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        gate.release()
        for _ in range(200):
            if not ran:
                call(ctx, dst, src)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    "call",
    [
        "ctx.next_event()",
        "ctx.accept()",
        "peer.open('never')",
        "peer.recv(bytearray(1)).wait()",
        "peer.send(bytes(1 << 20)); peer.flush()",
        "ready.wait(1)",
        "ready.next().wait()",
        "asyncio.run(asyncio.wait_for(peer.recv(bytearray(1)), None))",
        "asyncio.run(ctx.next_event_async())",
    ],
)
def test_ctrl_c_interrupts_a_wait(call):
    output = run_program(f"""
        import asyncio, os, signal, threading
        import peerlane
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ctx, other = peerlane.Context(), peerlane.Context()
        peer, ready = ctx.connect(other.address), ctx.signal()
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert output == "interrupted\n"


def test_exit_is_quiet_with_everything_still_alive():
    run_program("""
        import ctypes, threading, time
        import peerlane

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)  # The daemon threads wake while the interpreter is finalizing.

        def forever(call):
            try:
                while True:
                    call()
            except peerlane.Error:
                while True:
                    peerlane.gpu_count()

        ctx, other = peerlane.Context(), peerlane.Context()
        far = ctx.open(other.register_memory(bytearray(1 << 24)).share())
        near = ctx.register_memory(bytearray(1 << 24))
        threading.Thread(target=forever, args=(ctx.next_event,), daemon=True).start()
        threading.Thread(target=forever, args=(lambda: ctx.copy(near, far).wait(),), daemon=True).start()
        time.sleep(0.05)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((ctx, far, near)))
        time.slow = SlowToGo()
    """)


def test_exit_is_quiet_with_messages_and_waits_pending():
    run_program("""
        import peerlane
        ctx = peerlane.Context(peer_timeout=3600)
        other = peerlane.Context(peer_timeout=3600)
        peer, ready = ctx.connect(other.address), ctx.signal()
        held = peer.recv(bytearray(8)), peer.send(bytes(1 << 20)), ready.next()
        peer.recv(bytearray(8), tag=1)
    """)


def test_openssls_teardown_at_exit_crashes_no_thread_that_is_still_running():
    run_program("""
        import ctypes, peerlane
        ctx = peerlane.Context()
        region = ctx.allocate(1, "uint8")
        ctypes.CDLL("libcrypto.so.3").OPENSSL_cleanup()
        try:
            raise AssertionError(region.share())
        except peerlane.Error as error:
            assert "exiting" in str(error)
    """)


def test_exit_does_not_wait_for_a_frozen_peer(remote):
    remote.run("ctx = peerlane.Context(lanes='tcp')")
    token = remote.get("ctx.allocate(1 << 24, 'uint8').share()")
    run_program(
        f"""
        import os, signal
        import peerlane
        ctx = peerlane.Context(peer_timeout=3600)
        far = ctx.open({token!r})
        os.kill({remote.pid}, signal.SIGSTOP)
        transfer = ctx.copy(ctx.register_memory(bytearray(1 << 24)), far)
        """
    )


def test_a_peer_that_holds_its_gil_is_not_lost_and_serves(remote):
    remote.run("ctx = peerlane.Context(lanes='tcp')")
    token = remote.get("ctx.register_memory(b'abc').share()")
    with peerlane.Context(peer_timeout=2) as ctx:
        far = ctx.open(token)
        remote.start("import ctypes; ctypes.PyDLL(None).pause()")
        assert ctx.next_event(3) is None
        assert far.numpy().tobytes() == b"abc"
