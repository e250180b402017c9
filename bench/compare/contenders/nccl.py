"""By hand over NCCL's own sockets. Two ranks may share a GPU only if they pose as two machines."""

import os

import torch

from compare.case import Case
from compare.contender import Variant
from compare.contenders.distributed import Distributed
from compare.settings import Setting

OWN_SOCKETS = {
    "NCCL_NET_PLUGIN": "none",
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "WARN",
    "TORCH_NCCL_SHOW_EAGER_INIT_P2P_SERIALIZATION_WARNING": "0",
}
LARGE_BUFFERS = {"NCCL_BUFFSIZE": str(64 << 20), "NCCL_P2P_NET_CHUNKSIZE": str(8 << 20)}
SOCKET_TUNINGS = [(4, 1), (8, 1), (4, 4), (2, 1)]  # Threads, and sockets for each.


class Nccl(Distributed):
    name = "nccl"
    title = "By hand, over NCCL"
    distributions = ("nvidia-nccl-cu13", "nvidia-nccl-cu12")
    reads_environment_once = True

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return setting.over_tcp and setting.on_gpu

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        tunings = {
            f"{threads} threads of {sockets} sockets, 64 MiB buffers": LARGE_BUFFERS
            | {"NCCL_SOCKET_NTHREADS": str(threads), "NCCL_NSOCKS_PERTHREAD": str(sockets)}
            for threads, sockets in SOCKET_TUNINGS
        }
        tunings["untuned"] = {}
        # Its kernels spin, so each send costs the two processes turns at the GPU: one send is the best.
        return [
            Variant(name, None, options={"in_parts": False}, environment=OWN_SOCKETS | tuning)
            for name, tuning in tunings.items()
        ]

    def open_lanes(self) -> None:
        os.environ["NCCL_HOSTID"] = self.side.role
        self.join("nccl", torch.device(self.case.setting.device))

    def carry(self, lane: int, buffer: torch.Tensor) -> None:
        self.send_or_receive(lane, buffer)
