"""By hand: the destination indexes the source's tensors, which PyTorch's own IPC has shared."""

from functools import partial

import torch

from compare.case import Case, Request
from compare.contender import Contender, Move, Variant
from compare.crew import Crew
from compare.indexing import Rows, torch_threads
from compare.machine import THREADS
from compare.settings import Setting

GRAPH_BRANCHES = 4


class TorchIpc(Contender):
    """The layers are dealt to the variant's threads, or on a GPU to the branches of a graph."""

    name = "torch-ipc"
    title = "By hand, on shared tensors"
    needs_own_network = False

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return not setting.over_tcp

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        loop = Variant("one loop", "destination")
        if not case.setting.on_gpu:
            return [Variant(f"a loop on each of {THREADS} threads", "destination", THREADS), loop]
        graphs = [
            Variant(f"a CUDA graph, branches: {branches}", "destination", options={"branches": branches})
            for branches in (GRAPH_BRANCHES, 1)
        ]
        return [*graphs, loop]

    def connect(self) -> None:
        on_gpu, threads = self.case.setting.on_gpu, self.variant.threads
        self.transport = "CUDA IPC" if on_gpu else "from a copy of the source in shared memory"
        if self.side.is_source:
            # Sharing a host tensor moves it, and the other contenders are to find ordinary memory.
            self.shared = self.side.tensors if on_gpu else [tensor.clone() for tensor in self.side.tensors]
            self.side.exchange(self.shared)
            return
        self.shared = self.side.exchange()
        if not on_gpu:
            for tensor in self.shared:  # Maps every page, as a long life would.
                tensor.view(torch.uint8).amax()
        if threads > 1:
            self.teardown.enter_context(torch_threads(1))
        self.crew = self.teardown.enter_context(Crew(threads, "cpu"))
        self.shares = self.variant.options.get("branches", threads)
        self.moves: dict[int, Move] = {}  # These two are by the number of blocks.
        self.indices: dict[int, list[torch.Tensor]] = {}
        if self.side.pool.paged:
            self.far = Rows(self.side.pool.other(), self.shared)
            self.near = Rows(self.side.pool, self.side.tensors)

    def prepare(self, request: Request) -> Move:
        blocks = len(request.source_blocks)
        if self.side.pool.paged:
            fresh = [self.far.index(request), self.near.index(request)]
            # A graph has the addresses of its index tensors built in.
            for kept, index in zip(self.indices.setdefault(blocks, fresh), fresh, strict=True):
                kept.copy_(index)
        if blocks not in self.moves:
            loop = partial(self.copy_blocks, blocks) if self.side.pool.paged else self.copy_whole
            shares = range(min(self.shares, len(self.shared)))
            self.moves[blocks] = self.combine([loop(slice(share, None, self.shares)) for share in shares])
        return self.moves[blocks]

    def copy_whole(self, share: slice) -> Move:
        pairs = list(zip(self.side.tensors[share], self.shared[share], strict=True))
        return lambda: [near.copy_(far) for near, far in pairs]

    def copy_blocks(self, blocks: int, share: slice) -> Move:
        read, written = self.indices[blocks]
        layer_bytes = self.case.nbytes_of(blocks) // len(self.shared)
        buffer = torch.zeros(layer_bytes, dtype=torch.uint8, device=self.side.pool.device)
        selected, to_place = self.far.shaped(buffer), self.near.shaped(buffer)
        pairs = list(zip(self.near.layers[share], self.far.layers[share], strict=True))

        def loop() -> None:
            for near, far in pairs:
                torch.index_select(far, 0, read, out=selected)
                near.index_copy_(0, written, to_place)

        return loop

    def combine(self, loops: list[Move]) -> Move:
        if not self.case.setting.on_gpu:
            return self.crew.together(loops)
        launch = Graph(loops).replay if "branches" in self.variant.options else loops[0]
        stream = torch.cuda.current_stream()
        return lambda: (launch(), stream.synchronize())


class Graph:
    def __init__(self, branches: list[Move]) -> None:
        self.branches = branches  # They hold the tensors that the graph uses.
        self.graph = torch.cuda.CUDAGraph()
        streams = [torch.cuda.Stream() for _ in branches]
        with torch.cuda.graph(self.graph, capture_error_mode="relaxed"):
            trunk = torch.cuda.current_stream()
            for stream, branch in zip(streams, branches, strict=True):
                stream.wait_stream(trunk)
                with torch.cuda.stream(stream):
                    branch()
            for stream in streams:
                trunk.wait_stream(stream)

    def replay(self) -> None:
        self.graph.replay()
