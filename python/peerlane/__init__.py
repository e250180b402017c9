"""Copies tensors between GPUs, processes and machines over the fastest path that works."""

import os

from peerlane._core import (
    AccessDenied,
    Bundle,
    Cancelled,
    Channel,
    Context,
    Error,
    Event,
    Peer,
    PeerLost,
    Plan,
    Region,
    Revoked,
    Route,
    Signal,
    StillInUse,
    Timeout,
    Transfer,
    Unsupported,
    View,
    __version__,
    copy,
    gpu_count,
)

__all__ = [
    "AccessDenied",
    "Bundle",
    "Cancelled",
    "Channel",
    "Context",
    "Error",
    "Event",
    "Peer",
    "PeerLost",
    "Plan",
    "Region",
    "Revoked",
    "Route",
    "Signal",
    "StillInUse",
    "Timeout",
    "Transfer",
    "Unsupported",
    "View",
    "__version__",
    "copy",
    "gpu_count",
    "include_dir",
]


def include_dir() -> str:
    """The folder to give a CUDA compiler with `-I`, so that kernels can include `peerlane/device.cuh`."""
    return os.path.join(os.path.dirname(__file__), "include")
