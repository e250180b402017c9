"""In the order in which they run. Those that change the process most, by hooks or threads, come last."""

from compare.contender import Contender
from compare.contenders.ceilings import BareSockets, OneCopy
from compare.contenders.gloo import Gloo
from compare.contenders.mooncake import Mooncake
from compare.contenders.nccl import Nccl
from compare.contenders.nixl import Nixl
from compare.contenders.peerlane import Peerlane
from compare.contenders.torch_ipc import TorchIpc
from compare.contenders.ucx import Ucx
from compare.contenders.ucx_packed import UcxPacked

CEILINGS: list[type[Contender]] = [OneCopy, BareSockets]
CONTENDERS: list[type[Contender]] = [Peerlane, TorchIpc, Gloo, UcxPacked, Ucx, Nixl, Mooncake, Nccl]
