"""By hand over any transport: `index_select` into a buffer, send it, and `index_copy_` out of it."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch

from compare.case import Request
from compare.contender import Contender, Move, Variant
from compare.crew import Crew
from compare.indexing import Rows, torch_threads
from compare.machine import CORES, THREADS

SLICE_BYTES = 16 << 20  # Of a long tensor, where a variant sends in parts.


class Parcel(NamedTuple):
    buffer: torch.Tensor
    copies: Sequence[Move] = ()  # They fill the buffer at the source, and empty it at the destination.


def packings(environment: dict[str, str]) -> list[Variant]:
    """Sending in parts lets both sides work at once, and on buffers that stay in the cache."""
    return [
        Variant(f"in parts, {THREADS} connections", None, THREADS, {"in_parts": True}, environment),
        Variant("one send", None, 1, {"in_parts": False}, environment),
        Variant("in parts", None, 1, {"in_parts": True}, environment),
    ]


class Packed(Contender):
    """Each thread has a connection, called its lane. A workload without blocks is sent from where it lies."""

    @abstractmethod
    def open_lanes(self) -> None: ...

    @abstractmethod
    def carry(self, lane: int, buffer: torch.Tensor) -> None:
        """Sends or receives, after the work on the current stream and before what comes next on it."""

    def connect(self) -> None:
        pool, threads = self.side.pool, self.variant.threads
        self.in_parts = bool(self.variant.options["in_parts"])
        if self.in_parts:  # Both sides are busy at once, so they share the cores.
            self.teardown.enter_context(torch_threads(max(CORES // 2 // threads, 1)))

        lengths = [tensor.nbytes for tensor in self.side.tensors]
        if pool.paged:
            self.rows = Rows(pool, self.side.tensors)
            self.longest_parcel = self.case.nbytes // (len(lengths) if self.in_parts else 1)
        else:
            self.longest_parcel = min(max(lengths), SLICE_BYTES) if self.in_parts else max(lengths)
        self.buffers = [
            torch.zeros(self.longest_parcel, dtype=torch.uint8, device=pool.device)
            for _ in range(threads if pool.paged else 0)
        ]
        self.streams = [torch.cuda.Stream() if self.case.setting.on_gpu else None for _ in range(threads)]
        self.crew = self.teardown.enter_context(Crew(threads, pool.device))
        self.open_lanes()

    def prepare(self, request: Request) -> Move:
        shares = self.pack_blocks(request) if self.side.pool.paged else self.slice_tensors()
        return self.crew.together([partial(self.work, *each) for each in enumerate(shares) if each[1]])

    def slice_tensors(self) -> list[list[Parcel]]:
        flat = [tensor.view(-1).view(torch.uint8) for tensor in self.side.tensors]
        parcels = [Parcel(part) for tensor in flat for part in tensor.split(self.longest_parcel)]
        return [parcels[lane :: self.variant.threads] for lane in range(self.variant.threads)]

    def pack_blocks(self, request: Request) -> list[list[Parcel]]:
        index = self.rows.index(request)
        layer_bytes = len(index) * self.rows.grid.length

        def copy(layer: torch.Tensor, part: torch.Tensor) -> Move:
            if self.side.is_source:
                return partial(torch.index_select, layer, 0, index, out=self.rows.shaped(part))
            return partial(layer.index_copy_, 0, index, self.rows.shaped(part))

        def parcel(layers: list[torch.Tensor], buffer: torch.Tensor) -> Parcel:
            used = buffer[: len(layers) * layer_bytes]
            return Parcel(used, list(map(copy, layers, used.split(layer_bytes))))

        groups = [[layer] for layer in self.rows.layers] if self.in_parts else [self.rows.layers]
        return [
            [parcel(layers, buffer) for layers in groups[lane :: self.variant.threads]]
            for lane, buffer in enumerate(self.buffers)
        ]

    def work(self, lane: int, parcels: list[Parcel]) -> None:
        if (stream := self.streams[lane]) is not None:
            with torch.cuda.stream(stream):
                self.deliver(lane, parcels)
            stream.synchronize()
        else:
            self.deliver(lane, parcels)

    def deliver(self, lane: int, parcels: list[Parcel]) -> None:
        for buffer, copies in parcels:
            if not self.side.is_source:
                self.carry(lane, buffer)
            for copy in copies:
                copy()
            if self.side.is_source:
                self.carry(lane, buffer)
