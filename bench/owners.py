"""The far side of a benchmark: a process that holds one pool at a time, and shares it."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

import peerlane
from workloads import Origins, Pool, synchronize


@dataclass(frozen=True)
class Offer:
    pool: Pool
    lane: str | None = None
    peers: int = 1  # Contexts, each of which shares the pool.
    mappable: bool = False  # In memory from `allocate`.


def mappable_copy(ctx: peerlane.Context, tensor: torch.Tensor) -> torch.Tensor:
    return torch.from_dlpack(ctx.allocate(tuple(tensor.shape), tensor.dtype, tensor.device)).copy_(tensor)


def hold(offer: Offer, pipe: Connection) -> None:
    pool = offer.pool
    with ExitStack() as stack:
        contexts = [stack.enter_context(peerlane.Context(lanes=offer.lane)) for _ in range(offer.peers)]
        made = map(pool.tensor, range(len(pool.shapes())))
        tensors = [mappable_copy(contexts[0], tensor) if offer.mappable else tensor for tensor in made]
        synchronize(pool.device)
        pipe.send([pool.register(ctx, tensors).share(writable=True) for ctx in contexts])
        while (question := pipe.recv()) is not None:
            pipe.send(time.process_time() if question == "cpu" else pool.received(tensors, question))


def serve(pipe: Connection) -> None:
    while offer := pipe.recv():
        hold(offer, pipe)


class Owner:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    @contextmanager
    def sharing(self, offer: Offer) -> Iterator[list[str]]:
        """Gives a token for each of the offer's peers."""
        self.pipe.send(offer)
        yield self.pipe.recv()
        self.pipe.send(None)

    def cpu_seconds(self) -> float:
        self.pipe.send("cpu")
        return float(self.pipe.recv())

    def received(self, origins: Origins) -> bool:
        self.pipe.send(origins)
        return bool(self.pipe.recv())


@contextmanager
def owner_process() -> Iterator[Owner]:
    spawn = multiprocessing.get_context("spawn")
    pipe, far_end = spawn.Pipe()
    process = spawn.Process(target=serve, args=(far_end,), daemon=True)
    process.start()
    far_end.close()
    yield Owner(pipe)
    pipe.send(None)
    process.join()
