"""The workloads of `peerlane bench`, as PyTorch tensors that any process can make again and verify."""

import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import torch

import peerlane

Shape: TypeAlias = tuple[int, ...]
Origins: TypeAlias = dict[
    int, int
]  # For each block of the destination, the source block that it received last.
Registered: TypeAlias = peerlane.View | peerlane.Bundle


class Cache(NamedTuple):
    layers: int
    heads: int
    source_heads: int
    request_blocks: int


POOL_BLOCKS, BLOCK_TOKENS, HEAD_SIZE = 1024, 16, 128
CACHES = {
    "kv-8b": Cache(32, 8, 8, 512),
    "kv-70b-tp8": Cache(80, 1, 1, 512),
    "kv-reshard": Cache(80, 1, 2, 512),
    "kv-short": Cache(32, 8, 8, 8),
}


def random_bytes(count: int, device: str, seed: int) -> torch.Tensor:
    generator = torch.Generator(device).manual_seed(seed)
    words = torch.empty(count // 8, dtype=torch.int64, device=device)
    return words.random_(-(2**63), 2**63 - 1, generator=generator).view(torch.uint8)


def llama_1b_shapes() -> list[Shape]:
    attention: list[Shape] = [(2048, 2048), (512, 2048), (512, 2048), (2048, 2048)]
    rest: list[Shape] = [(8192, 2048), (8192, 2048), (2048, 8192), (2048,), (2048,)]
    return [(128256, 2048), *16 * (attention + rest), (2048,)]


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


@dataclass(frozen=True)
class Pool:
    """The recipe for one side's tensors. A cache's are [2, blocks, tokens, heads, head size]."""

    workload: str  # One of CACHES, "weights" or "contiguous".
    is_source: bool
    device: str
    shrink: int = 1  # Divides a cache's layers and a weight's rows.
    size: int = 0  # The bytes of "contiguous": a multiple of 8.

    @property
    def paged(self) -> bool:
        return self.workload in CACHES

    def shapes(self) -> list[Shape]:
        if self.workload == "contiguous":
            return [(self.size // 2,)]
        if not self.paged:
            return [(max(rows // self.shrink, 4), *rest) for rows, *rest in llama_1b_shapes()]
        cache = CACHES[self.workload]
        heads = cache.source_heads if self.is_source else cache.heads
        return [(2, POOL_BLOCKS, BLOCK_TOKENS, heads, HEAD_SIZE)] * max(cache.layers // self.shrink, 1)

    def tensor(self, index: int) -> torch.Tensor:
        shape = self.shapes()[index]
        data = random_bytes(2 * math.prod(shape), self.device, seed=2 * index + self.is_source)
        return data.view(torch.bfloat16).view(shape)

    def tensors(self) -> list[torch.Tensor]:
        return [self.tensor(index) for index in range(len(self.shapes()))]

    def other(self) -> "Pool":
        return replace(self, is_source=not self.is_source)

    def register(self, ctx: peerlane.Context, tensors: list[torch.Tensor]) -> Registered:
        if self.paged:
            return ctx.register_memory(tensors)
        if self.workload == "contiguous":
            region: peerlane.Region = ctx.register_memory(tensors[0])
            return region
        return ctx.register_memory({str(index): tensor for index, tensor in enumerate(tensors)})

    def draw_blocks(self) -> list[int]:
        """One request's blocks, fresh and scattered. A source gives its last heads of each."""
        return random.sample(range(POOL_BLOCKS), CACHES[self.workload].request_blocks)

    def received(self, tensors: list[torch.Tensor], origins: Origins) -> bool:
        """Whether a destination's tensors hold what was copied, and their first contents elsewhere."""
        for index, actual in enumerate(tensors):
            expected = source = self.other().tensor(index).view(torch.int16)
            if self.paged:
                expected = self.tensor(index).view(torch.int16)
                expected[:, list(origins)] = source[:, list(origins.values()), :, -actual.shape[3] :]
            if not torch.equal(actual.view(torch.int16), expected):
                return False
        return True
