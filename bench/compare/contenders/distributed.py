"""Packed sends through `torch.distributed`."""

import uuid

import torch
import torch.distributed as dist

from compare.contenders.packed import Packed


class Distributed(Packed):
    def join(self, backend: str, device: torch.device | None = None) -> None:
        mine = self.side.folder / uuid.uuid4().hex
        store = min(mine, self.side.exchange(mine))
        dist.init_process_group(
            backend, f"file://{store}", rank=self.side.rank, world_size=2, device_id=device
        )
        self.teardown.callback(dist.destroy_process_group)
        self.groups = [None, *(dist.new_group() for _ in range(self.variant.threads - 1))]

    def send_or_receive(self, lane: int, buffer: torch.Tensor) -> None:
        call = dist.send if self.side.is_source else dist.recv
        call(buffer, 1 - self.side.rank, self.groups[lane])
