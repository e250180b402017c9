"""Builds ucx_shim.cpp against UCX's wheel, and calls it."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from compare.compiler import build_library
from compare.contender import Contender, Move
from compare.crew import Crew
from compare.runs import Runs, addresses_of
from compare.side import Side

SHIM = "ucx_shim.so"
Give = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
PARAMETERS: dict[str, list[type]] = {  # After the link.
    "open": [c_size_t, c_bool],
    "register": [c_void_p, c_size_t, Give],
    "address": [c_size_t, Give],
    "connect": [c_size_t, c_char_p],
    "add_far_key": [c_size_t, c_char_p],
    "access": [c_size_t, c_bool, c_size_t, c_void_p, c_void_p, c_void_p, c_void_p],
    "carry_runs": [c_size_t, c_bool, c_void_p, c_size_t],
    "carry": [c_size_t, c_bool, c_size_t, c_void_p, c_size_t],
    "serve": [c_size_t, c_void_p],
    "close": [],
}


@cache
def build_shim(folder: Path) -> str | None:
    """Returns why it could not."""
    if not (package := find_spec("libucx")) or not package.origin:
        return "the package libucx is not installed"
    ucx = Path(package.origin).parent
    source = str(Path(__file__).with_name("ucx_shim.cpp"))
    # An RPATH, unlike a RUNPATH, also serves the modules that UCX loads.
    libraries = [f"-L{ucx}/lib", f"-Wl,--disable-new-dtags,-rpath,{ucx}/lib", "-lucp", "-lucs"]
    is_built = build_library(folder / SHIM, source, f"-I{ucx}/include", *libraries)
    return None if is_built else "its shim did not compile"


@cache
def load_shim(folder: Path) -> ctypes.CDLL:
    shim = ctypes.CDLL(str(folder / SHIM))
    shim.link_describe.restype = c_char_p
    for name, parameters in PARAMETERS.items():
        getattr(shim, f"link_{name}").argtypes = [c_void_p, *parameters]
    return shim


class Link:
    """A connection for each thread, over the same regions. Both sides make theirs at once."""

    def __init__(self, side: Side, regions: list[torch.Tensor], lanes: int) -> None:
        self.is_source, self.lanes = side.is_source, range(lanes)
        self.shim, self.handle = load_shim(side.folder), c_void_p()
        self.check("open", self.shim.link_open(ctypes.byref(self.handle), lanes, regions[0].is_cuda))
        self.near = addresses_of(regions)
        self.region_numbers = {region.data_ptr(): number for number, region in enumerate(regions)}

        keys = [self.fetch("register", region.data_ptr(), region.nbytes) for region in regions]
        addresses = [self.fetch("address", lane) for lane in self.lanes]
        self.far, far_keys, far_addresses = side.exchange((self.near, keys, addresses))
        for lane, address in enumerate(far_addresses):
            self.call("connect", lane, address)
            for key in far_keys:
                self.call("add_far_key", lane, key)

    def check(self, name: str, status: int) -> None:
        if status != 0:
            raise RuntimeError(f"UCX failed in '{name}': {self.shim.link_describe(status).decode()}")

    def call(self, name: str, *arguments: object) -> None:
        self.check(name, getattr(self.shim, f"link_{name}")(self.handle, *arguments))

    def fetch(self, name: str, *arguments: object) -> bytes:
        given: list[bytes] = []
        self.call(name, *arguments, Give(lambda data, length: given.append(ctypes.string_at(data, length))))
        return given[0]

    def access(self, lane: int, runs: Runs) -> Move:
        """Puts from the source, and gets at the destination."""
        near, far = self.near[runs.tensor] + runs.near, self.far[runs.tensor] + runs.far
        columns = [column.ctypes.data_as(c_void_p) for column in (runs.tensor, near, far, runs.length)]
        return partial(self.call, "access", lane, self.is_source, len(runs), *columns)

    def carry_runs(self, lane: int, runs: Runs) -> Move:
        vector = np.column_stack((self.near[runs.tensor] + runs.near, runs.length))
        pointer = vector.ctypes.data_as(c_void_p)
        return partial(self.call, "carry_runs", lane, self.is_source, pointer, len(runs))

    def carry(self, lane: int, buffer: torch.Tensor) -> None:
        region = self.region_numbers[buffer.untyped_storage().data_ptr()]
        self.call("carry", lane, self.is_source, region, buffer.data_ptr(), buffer.nbytes)

    @contextmanager
    def serving(self, crew: Crew) -> Iterator[None]:
        stop, started = c_bool(False), threading.Semaphore(0)

        def serve(lane: int) -> None:
            started.release()
            self.call("serve", lane, ctypes.byref(stop))

        servers = [crew.submit(serve, lane) for lane in self.lanes]
        for _ in servers:
            started.acquire()
        try:
            yield
        finally:
            stop.value = True
            for server in servers:
                server.result()


class OnLink(Contender):
    """What the contenders that call UCX have in common."""

    distributions = ("libucx-cu13",)
    crew: Crew

    @classmethod
    def obstacle(cls, folder: Path) -> str | None:
        return build_shim(folder)

    def open_link(self, regions: list[torch.Tensor]) -> None:
        self.link = Link(self.side, regions, self.variant.threads)
        self.teardown.callback(self.link.call, "close")

    def serving(self) -> AbstractContextManager[None]:
        return self.link.serving(self.crew)
