"""By hand over UCX, which then sees only large contiguous messages."""

import torch

from compare.case import Case
from compare.contender import Variant
from compare.contenders.packed import Packed, packings
from compare.contenders.ucx_environment import NO_HOOKS, ucx_environment
from compare.contenders.ucx_link import OnLink


class UcxPacked(OnLink, Packed):
    name = "ucx-packed"
    title = "By hand, over UCX"

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        variants = packings(ucx_environment(case.setting) | NO_HOOKS)
        if case.setting.on_gpu and not case.setting.over_tcp:  # Each part costs both sides a turn at the GPU.
            variants.sort(key=lambda variant: variant.options["in_parts"])
        return variants

    def open_lanes(self) -> None:
        self.open_link(self.buffers or self.side.tensors)

    def carry(self, lane: int, buffer: torch.Tensor) -> None:
        if buffer.is_cuda:  # UCX knows nothing of the stream that fills or empties the buffer.
            torch.cuda.current_stream().synchronize()
        self.link.carry(lane, buffer)
