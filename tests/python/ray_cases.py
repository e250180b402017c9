"""Run by test_ray.py. Actors are slow to start, so the tests share two, and the last ones kill them."""

import os
import signal
import weakref
from contextlib import contextmanager
from pathlib import Path

import pytest
import ray
import torch
from ray.experimental import set_target_device_for_ref, set_target_for_ref, wait_tensor_freed

import peerlane.ray
from support import PATIENCE, eventually

DEVICE, LANE = os.environ["TENSOR_DEVICE"], os.environ["EXPECTED_LANE"]

peerlane.ray.register()


@ray.remote(num_cpus=0, num_gpus=0.5 if DEVICE == "cuda" else 0, max_restarts=1)
class Actor:
    def __init__(self):
        peerlane.ray.register()  # Ray does not do it again after a restart.

    @ray.method(tensor_transport="peerlane")
    def make(self, recipe):
        return recipe(self)

    def run(self, function, *arguments):
        return function(self, *arguments)


@pytest.fixture(scope="module")
def actors():
    ray.init()
    yield [Actor.options(resources={role: 1}).remote() for role in ("sender", "receiver")]
    ray.shutdown()


def call(actor, function, *arguments):
    return ray.get(actor.run.remote(function, *arguments), timeout=PATIENCE)


def counting(_=None, length=1 << 20):
    return torch.arange(length, device=DEVICE)


def is_counting(_, tensor):
    return tensor.device.type == DEVICE and torch.equal(tensor, counting())


def bytes_received(_):
    return peerlane.ray.context().stats()["by_lane"].get(LANE, {"bytes": 0})["bytes"]


def made(actor, recipe):
    ref = actor.make.remote(recipe)
    assert ray.wait([ref], timeout=PATIENCE, fetch_local=False)[0]
    return ref


@contextmanager
def frozen(actor, then):
    pid = call(actor, lambda _: os.getpid())
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    try:
        yield
    finally:
        os.kill(pid, then)


def test_an_argument_arrives_by_peerlane_each_time(actors):
    sender, receiver = actors
    ref = sender.make.remote(counting)
    assert [call(receiver, is_counting, ref) for _ in range(2)] == [True, True]
    assert call(receiver, bytes_received) == 2 * counting().nbytes


def test_tensors_of_any_shape_arrive_inside_other_objects(actors):
    def various(_):
        grid = counting(length=12).view(3, 4)
        odd = [grid.t()[::2], grid[0, 1], grid[:0], grid[0].expand(2, 4), (grid * 1j).conj(), grid.cpu()]
        return {"odd": odd, "parameter": torch.nn.Parameter(grid.bfloat16()), "number": 3}

    def check(_, received):
        torch.testing.assert_close(received, various(None), rtol=0, atol=0)

    sender, receiver = actors
    call(receiver, check, sender.make.remote(various))
    assert call(receiver, lambda _, value: value, sender.make.remote(lambda _: "no tensor")) == "no tensor"


def test_a_tensor_is_read_only_after_the_work_that_makes_it(actors):
    def slowly(_):
        tensor, values = torch.zeros_like(counting()), counting()
        if DEVICE == "cuda":
            torch.cuda._sleep(1_000_000_000)
        return tensor.copy_(values)

    assert call(actors[1], is_counting, actors[0].make.remote(slowly))


def test_a_tensor_that_cannot_be_shared_fails_its_task(actors):
    ref = actors[0].make.remote(lambda _: torch.eye(2).to_sparse())
    with pytest.raises(ValueError, match="make it dense"):
        ray.get(ref, timeout=PATIENCE)


def test_get_and_put(actors):
    sender, receiver = actors
    refs = [sender.make.remote(counting) for _ in range(3)]
    target = torch.zeros_like(counting())
    set_target_for_ref(refs[1], [target])
    set_target_device_for_ref(refs[2], "cpu")
    fresh, in_place, on_host = ray.get(refs, timeout=PATIENCE)
    assert in_place is target
    assert [is_counting(None, tensor) for tensor in (fresh, target, on_host.to(DEVICE))] == [True] * 3
    assert on_host.is_cpu

    put = ray.put(counting(), _tensor_transport="peerlane")
    assert call(receiver, is_counting, put)
    assert call(receiver, lambda _, refs: is_counting(None, ray.get(refs[0])), [put])


def test_the_sender_lets_go_with_the_last_reference(actors):
    def watched(actor):
        actor.tensor = counting()
        actor.storage = weakref.ref(actor.tensor.untyped_storage())
        return actor.tensor

    def is_freed(actor):
        wait_tensor_freed(actor.tensor, PATIENCE)
        del actor.tensor
        eventually(lambda: actor.storage() is None)
        return True

    sender, receiver = actors
    assert call(receiver, is_counting, sender.make.remote(watched))
    assert call(sender, is_freed)


def test_get_keeps_its_timeout_when_the_sender_is_frozen(actors):
    ref = made(actors[0], counting)
    with frozen(actors[0], then=signal.SIGCONT), pytest.raises(ray.exceptions.GetTimeoutError):
        ray.get(ref, timeout=0.3)
    assert is_counting(None, ray.get(ref, timeout=PATIENCE))


def test_ray_can_abort_a_transfer(actors, monkeypatch):
    sender, receiver = actors
    ref = made(sender, counting)
    with frozen(sender, then=signal.SIGCONT):
        with monkeypatch.context() as patch:
            patch.setattr("ray._private.ray_constants.RDT_FETCH_FAIL_TIMEOUT_SECONDS", 1)
            waiting = receiver.run.remote(is_counting, ref)
        with pytest.raises(peerlane.Cancelled, match="aborted"):
            ray.get(waiting, timeout=PATIENCE)
    assert call(receiver, is_counting, ref)


def test_a_killed_sender_fails_the_task_that_waits_and_spares_the_receiver(actors):
    sender, receiver = actors
    receiver_pid = call(receiver, lambda _: os.getpid())
    ref = made(sender, counting)
    with frozen(sender, then=signal.SIGKILL):
        waiting = receiver.run.remote(is_counting, ref)
        assert not ray.wait([waiting], timeout=0.5)[0]
    for lost in (waiting, ref):
        with pytest.raises(peerlane.PeerLost):
            ray.get(lost, timeout=PATIENCE)

    abandoned, target = made(receiver, counting), torch.zeros_like(counting())
    set_target_for_ref(abandoned, [target])
    with pytest.raises(peerlane.PeerLost) as held:  # Its traceback keeps the abandoned fetch alive.
        ray.get([abandoned, ref], timeout=PATIENCE)  # Ray waits for the last first.
    assert call(receiver, lambda _: os.getpid()) == receiver_pid
    assert not target.any(), held


def test_the_restarted_sender_sends_again_and_outlives_a_killed_receiver(actors):
    sender, receiver = actors
    ray.get(sender.run.options(max_task_retries=-1).remote(lambda _: None), timeout=PATIENCE)
    ref = sender.make.remote(counting)
    assert call(receiver, is_counting, ref)
    ray.kill(receiver)
    with pytest.raises(ray.exceptions.RayActorError):
        call(receiver, is_counting, ref)
    assert is_counting(None, ray.get(ref, timeout=PATIENCE))
