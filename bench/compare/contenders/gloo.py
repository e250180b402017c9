"""By hand over Gloo, which sends host memory only."""

import torch

from compare.case import Case
from compare.contender import Variant
from compare.contenders.distributed import Distributed
from compare.contenders.packed import packings
from compare.settings import Setting


class Gloo(Distributed):
    name = "gloo"
    title = "By hand, over Gloo"

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return setting.over_tcp

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        return packings({"GLOO_SOCKET_IFNAME": "lo"})

    def open_lanes(self) -> None:
        self.join("gloo")
        if self.case.setting.on_gpu:
            self.pinned = [
                torch.empty(self.longest_parcel, dtype=torch.uint8, pin_memory=True) for _ in self.groups
            ]

    def carry(self, lane: int, buffer: torch.Tensor) -> None:
        if not buffer.is_cuda:
            self.send_or_receive(lane, buffer)
            return
        pinned = self.pinned[lane][: len(buffer)]
        if self.side.is_source:
            pinned.copy_(buffer)
        self.send_or_receive(lane, pinned)
        if not self.side.is_source:
            buffer.copy_(pinned)
