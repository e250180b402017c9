"""peerlane for PyTorch: peers from a process group, sharded state dicts, and `to`."""

from peerlane.torch._far_tensor import FarTensor, cat
from peerlane.torch._group import connect
from peerlane.torch._moving import to
from peerlane.torch._state_dicts import assemble, plan_pull, progress, publish, pull

__all__ = ["FarTensor", "assemble", "cat", "connect", "plan_pull", "progress", "publish", "pull", "to"]
