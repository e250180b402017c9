"""The software that the checks run on, and whether any of it only stands in for hardware."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Mapping
from pathlib import Path

from . import process
from .hardware import Port

ROOT = Path(__file__).resolve().parents[2]
RDMA_DEVICES = Path("/sys/class/infiniband")
SHOWN_VARIABLES = ("PEERLANE_", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_", "CUDA_MODULE_LOADING")


def describe(build: Path, ports: list[Port], environment: Mapping[str, str]) -> dict[str, str]:
    settings = [f"{name}={value}" for name, value in environment.items() if name.startswith(SHOWN_VARIABLES)]
    return {
        "Version": first_line([build / "cli/peerlane", "--version"], environment),
        "Commit": commit(environment),
        "System": f"{distribution()}, {platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "Kernel": platform.release(),
        "NVIDIA driver": nvidia_driver(),
        "RDMA devices": "; ".join(dict.fromkeys(map(rdma_device, ports))) or "none",
        "Variables": " ".join(sorted(settings)) or "none",
    }


def stand_ins(ports: list[Port]) -> list[str]:
    """Asks the libraries that the steps will load, however the loader finds them."""
    found = []
    if hasattr(library("libcuda.so.1"), "peerlane_sim_counters"):
        found.append("the CUDA driver is simulated")
    if hasattr(library("libibverbs.so.1"), "peerlane_sim_verbs_alive"):
        found.append("the RDMA verbs are simulated")
    # Only rxe and siw name a parent interface.
    return found + [
        f"{port.name} is software RDMA" for port in ports if read(RDMA_DEVICES / port.device / "parent")
    ]


def library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def nvidia_driver() -> str:
    cuda = library("libcuda.so.1")
    if cuda is None:
        return "none"
    words = [read(Path("/sys/module/nvidia/version")) or "of unknown version"]
    number = ctypes.c_int()
    if hasattr(cuda, "cuDriverGetVersion") and cuda.cuDriverGetVersion(ctypes.byref(number)) == 0:
        words.append(f"for CUDA {number.value // 1000}.{number.value % 1000 // 10}")
    if "Open Kernel Module" in read(Path("/proc/driver/nvidia/version")):
        words.append("open kernel module")
    if Path("/sys/module/nvidia_peermem").exists():
        words.append("with nvidia-peermem")
    return ", ".join(words)


def rdma_device(port: Port) -> str:
    model, firmware = (read(RDMA_DEVICES / port.device / name) for name in ("hca_type", "fw_ver"))
    return ", ".join(filter(None, [port.device, model, firmware and f"firmware {firmware}"]))


def commit(environment: Mapping[str, str]) -> str:
    # Git would otherwise answer for a repository that the sources were unpacked into.
    if not (ROOT / ".git").exists():
        return "unknown"
    describe = ["describe", "--always", "--abbrev=12", "--dirty= with changes", "--exclude=*"]
    return first_line(["git", "-C", ROOT, *describe], environment)


def distribution() -> str:
    with contextlib.suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()


def first_line(command: list[str | Path], environment: Mapping[str, str]) -> str:
    finished = process.run(command, environment, time_limit=30)
    return "unknown" if finished.trouble else finished.output.partition("\n")[0]


def read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
