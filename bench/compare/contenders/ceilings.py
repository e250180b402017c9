"""What the machine does with as many bytes in one piece."""

import ctypes
import socket
from functools import partial

import torch

from compare.case import Case, Request
from compare.contender import Contender, Move, Variant
from compare.crew import Crew
from compare.ledger import words
from compare.machine import THREADS
from compare.settings import Setting
from workloads import random_bytes

FEWEST_BYTES_FOR_A_THREAD = 1 << 20


def threads_for(case: Case) -> int:
    return max(min(THREADS, case.nbytes // FEWEST_BYTES_FOR_A_THREAD), 1)


class Ceiling(Contender):
    """It has buffers of its own, since no workload's bytes lie in one piece."""

    name = "ceiling"
    kind = "ceiling"
    needs_own_network = False

    source: torch.Tensor
    destination: torch.Tensor

    def random_bytes(self) -> torch.Tensor:
        return random_bytes(self.case.nbytes, self.case.setting.device, seed=0)

    def settle(self) -> bool:
        arrived = bool(torch.equal(words(self.destination).to(self.source.device), words(self.source)))
        self.destination.zero_()
        return arrived


class OneCopy(Ceiling):
    title = "one contiguous copy"

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return not setting.over_tcp

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        if case.setting.on_gpu:
            return [Variant("one device copy", "destination")]
        return [Variant(f"memcpy, threads: {threads_for(case)}", "destination", threads_for(case))]

    def connect(self) -> None:
        if self.calls:
            self.source = self.random_bytes()
            self.destination = torch.zeros_like(self.source)
            self.crew = self.teardown.enter_context(Crew(self.variant.threads, "cpu"))

    def prepare(self, request: Request) -> Move:
        if self.case.setting.on_gpu:
            stream = torch.cuda.current_stream()
            return lambda: (self.destination.copy_(self.source), stream.synchronize())
        parts = (buffer.chunk(self.variant.threads) for buffer in (self.destination, self.source))
        pairs = zip(*parts, strict=True)
        return self.crew.together(
            [partial(ctypes.memmove, to.data_ptr(), of.data_ptr(), to.nbytes) for to, of in pairs]
        )


def receive_all(connection: socket.socket, buffer: memoryview) -> None:
    while buffer:
        if not (count := connection.recv_into(buffer, flags=socket.MSG_WAITALL)):
            raise ConnectionError("the source closed its socket")
        buffer = buffer[count:]


class BareSockets(Ceiling):
    """From host memory to host memory, whatever the setting."""

    title = "bare sockets"

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return setting.over_tcp

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        return [Variant(f"bare sockets: {threads_for(case)}", None, threads_for(case))]

    def connect(self) -> None:
        threads = self.variant.threads
        self.source = self.random_bytes()
        if self.side.is_source:
            self.buffer = self.source.cpu()
            with socket.create_server(("127.0.0.1", 0)) as listener:
                self.side.exchange(listener.getsockname())
                self.sockets = [listener.accept()[0] for _ in range(threads)]
        else:
            self.buffer = self.destination = torch.zeros_like(self.source, device="cpu")
            address = self.side.exchange()
            self.sockets = [socket.create_connection(address) for _ in range(threads)]
        for connection in self.sockets:
            self.teardown.enter_context(connection).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.crew = self.teardown.enter_context(Crew(threads, "cpu"))

    def prepare(self, request: Request) -> Move:
        carry = socket.socket.sendall if self.side.is_source else receive_all
        parts = zip(self.sockets, self.buffer.chunk(len(self.sockets)), strict=True)
        return self.crew.together([partial(carry, each, memoryview(part.numpy())) for each, part in parts])
