"""Mooncake's transfer engine, through its batch calls on arrays of addresses."""

import ctypes
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from compare.case import Case, Request
from compare.compiler import build_library
from compare.contender import Contender, Move, Variant, variant_name
from compare.crew import Crew
from compare.machine import GPU_THREADS, THREADS
from compare.runs import Runs, addresses_of
from compare.side import Role

QUIET = {"MC_TE_METRIC": "0", "MC_LOG_LEVEL": "WARNING"}
RUNS_IN_A_BATCH = 16384
MOST_CONNECTIONS = 16
DRIVER = "libcuda.so.1"


def tcp(connections: int, io_threads: int) -> dict[str, str]:
    return {
        "MC_FORCE_TCP": "1",
        "MC_TCP_ENABLE_CONNECTION_POOL": "1",
        "MC_TCP_LANES_PER_PEER": str(connections),
        "MC_NUM_TCP_IO_THREADS": str(io_threads),
        "MC_TCP_SLICE_SIZE": str(1 << 20),
        # By default it fails a batch that has more runs than its queue has room for.
        "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": str(RUNS_IN_A_BATCH),
    }


def check(status: int, what: str) -> None:
    if status != 0:
        raise RuntimeError(f"Mooncake's {what} returned {status}")


def new_engine(folder: Path) -> Any:
    flags = sys.getdlopenflags()
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        # Its wheel is linked to the GPU's driver, but makes no call to it for host memory. The wheel without
        # CUDA is older, and has only one thread for TCP.
        ctypes.CDLL(str(folder / DRIVER))
        sys.setdlopenflags(os.RTLD_LAZY)
    try:
        from mooncake.engine import TransferEngine
    finally:
        sys.setdlopenflags(flags)
    return TransferEngine()


class Mooncake(Contender):
    name = module = "mooncake"
    title = "Mooncake"
    distributions = ("mooncake-transfer-engine-cuda13",)

    @classmethod
    def obstacle(cls, folder: Path) -> str | None:
        build_library(folder / DRIVER, "-xc++", os.devnull, f"-Wl,-soname,{DRIVER}")  # An empty stand-in.
        return super().obstacle(folder)

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        def variant(
            call: str, threads: int, detail: str, protocol: str, variables: dict[str, str]
        ) -> Variant:
            caller: Role = "source" if call == "write" else "destination"
            options = {"protocol": protocol, "runs_in_a_batch": RUNS_IN_A_BATCH}
            return Variant(variant_name(call, threads, detail), caller, threads, options, QUIET | variables)

        calls = ("write", "read")
        if case.setting.on_gpu and not case.setting.over_tcp:
            return [
                variant(call, threads, "CUDA IPC", "nvlink_intra", {"MC_INTRANODE_NVLINK": "1"})
                for call in calls
                for threads in (1, GPU_THREADS)
            ]
        # Its shared memory serves only buffers from its own allocator, so ordinary memory always takes TCP.
        return [
            variant(
                call,
                1,
                f"{connections} connections, I/O threads: {io_threads}",
                "tcp",
                tcp(connections, io_threads),
            )
            for connections, io_threads in ((MOST_CONNECTIONS, THREADS), (THREADS, THREADS), (4, 1))
            for call in calls
        ]

    def connect(self) -> None:
        self.transport = self.variant.options["protocol"]
        self.engine = new_engine(self.side.folder)
        check(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", self.transport, ""), "initialize")
        self.near = addresses_of(self.side.tensors)
        lengths = [tensor.nbytes for tensor in self.side.tensors]
        check(self.engine.batch_register_memory(self.near.tolist(), lengths), "batch_register_memory")
        self.far_name, self.far = self.side.exchange((f"127.0.0.1:{self.engine.get_rpc_port()}", self.near))
        self.crew = self.teardown.enter_context(Crew(self.variant.threads, self.side.pool.device))

    def prepare(self, request: Request) -> Move:
        runs = Runs.of(request, self.side.pool)
        if self.transport == "tcp":  # One run takes one connection.
            runs = runs.in_pieces()
        return self.crew.together([self.prepare_share(share) for share in runs.shares(self.variant.threads)])

    def prepare_share(self, runs: Runs) -> Move:
        engine = self.engine
        read, write = engine.batch_transfer_sync_read_arrays, engine.batch_transfer_sync_write_arrays
        call = partial(write if self.side.is_source else read, self.far_name)
        batches = [
            (self.near[batch.tensor] + batch.near, self.far[batch.tensor] + batch.far, batch.length)
            for batch in runs.batches(RUNS_IN_A_BATCH)
        ]

        def move() -> None:
            for batch in batches:
                check(call(*batch), "batch")

        return move
