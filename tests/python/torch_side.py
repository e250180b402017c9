"""What each of the two processes of test_gpu_allocators.py does.

A slow kernel comes before each transfer, and a write or a read straight after, with no synchronisation. So a
transfer that starts early, or lets the stream go on early, shows as wrong bytes.
"""

import torch

import peerlane
from support import PATIENCE, eventually

COUNT = 12 << 20  # 48 MiB, which spans several of the expandable allocator's 20 MiB pieces.
LAYERS = 8
REPLAYS = 1000
REPLAYED_COUNT = 1 << 16
SLOW_CYCLES = 40_000_000  # About 20 ms.


def pattern(seed, count=COUNT):
    return torch.arange(seed, seed + count, dtype=torch.int32, device="cuda")


def route_of(transfer):
    transfer.wait(PATIENCE)
    return transfer.lane, transfer.route.fallback


class Side:
    def __init__(self):
        self.stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.values, self.seen = pattern(0), pattern(0)
        # A kernel's first launch blocks while any stream waits, so each is launched once now.
        torch.cuda._sleep(1)
        self.seen.fill_(0).add_(1).add_(self.values)
        self.stream.synchronize()

        self.ctx = peerlane.Context()
        self.near, self.arrived = self.ctx.register_memory(self.values), self.ctx.signal()
        self.near.share(writable=True, name="values")
        self.arrived.share(name="arrived")

    def allocator(self):
        if torch.cuda.get_allocator_backend() != "native":
            return torch.cuda.get_allocator_backend()
        return "expandable" if torch.cuda.memory_snapshot()[0]["is_expandable"] else "default"

    def meet(self, peer):
        self.peer = peer
        self.far, self.far_arrived = (self.peer.open(name, PATIENCE) for name in ("values", "arrived"))

    def hold(self, seed):
        self.values.copy_(pattern(seed))
        self.stream.synchronize()

    def holds(self, seed):
        return torch.equal(self.values, pattern(seed))

    def starter(self, dst, src, planned):
        if planned:
            return self.ctx.plan(dst, src).start
        return lambda **options: self.ctx.copy(dst, src, **options)

    def give(self, start, seed):
        fresh = pattern(seed)
        self.values.fill_(-1)
        torch.cuda._sleep(SLOW_CYCLES)
        self.values.copy_(fresh)
        transfer = start(stream=self.stream)
        self.values.fill_(-1)
        return route_of(transfer)

    def take(self, start, seed, count=COUNT):
        torch.cuda._sleep(SLOW_CYCLES)
        self.values.fill_(-1)
        transfer = start(stream=self.stream)
        self.seen.copy_(self.values)
        route = route_of(transfer)
        assert transfer.nbytes == 4 * count
        assert torch.equal(self.seen[:count], pattern(seed, count))
        assert bool((self.seen[count:] == -1).all())
        return route

    def put(self, seed, planned):
        return self.give(self.starter(self.far, self.near, planned), seed)

    def get(self, seed, planned):
        return self.take(self.starter(self.near, self.far, planned), seed)

    def send(self, seed, count):
        return self.give(lambda stream: self.peer.send(self.values[:count], stream=stream), seed)

    def recv(self, seed, count):
        return self.take(lambda stream: self.peer.recv(self.values, stream=stream), seed, count)

    def put_layers(self, seed):
        fresh, layers = pattern(seed).view(LAYERS, -1), self.values.fill_(-1).view(LAYERS, -1)
        far, transfers = self.far.reshape(LAYERS, -1), []
        for index, layer in enumerate(layers):
            torch.cuda._sleep(SLOW_CYCLES)
            layer.copy_(fresh[index])
            transfers.append(self.ctx.copy(far[index], layer, stream=self.stream, signal=self.far_arrived))
        return {route_of(transfer) for transfer in transfers}

    def queue_reads_of_layers(self):
        self.waits = []
        for seen, layer in zip(self.seen.view(LAYERS, -1), self.values.view(LAYERS, -1), strict=True):
            self.waits.append(self.arrived.next(self.stream))
            seen.copy_(layer)

    def has_read_layers(self, seed):
        for wait in self.waits:
            wait.wait(PATIENCE)
        return torch.equal(self.seen, pattern(seed))

    def replay(self, step):
        """`step` gets the replay's number, from 1, and a buffer. Returns the range of the buffer's sums."""
        counter, buffer, total = self.values[: 3 * REPLAYED_COUNT].fill_(0).view(3, -1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            transfers = step(counter.add_(1), buffer)
            total.add_(buffer)
        for _ in range(REPLAYS):
            graph.replay()
        self.stream.synchronize()
        assert [(t.captured, t.done(), t.error) for t in transfers] == [(True, False, None)] * len(transfers)
        self.graph, self.captured = graph, transfers
        return total.min().item(), total.max().item()

    def destroy_graph(self):
        self.graph.reset()
        eventually(lambda: all(transfer.done() for transfer in self.captured))
        return [transfer.error for transfer in self.captured]

    def put_and_get(self, counter, buffer):
        far = self.far[:REPLAYED_COUNT]
        put = self.ctx.copy(far, counter, stream=self.stream)
        return put, self.ctx.plan(self.ctx.register_memory(buffer), far).start(stream=self.stream)

    def send_and_recv(self, counter, buffer):
        return self.peer.send(counter, stream=self.stream), self.peer.recv(buffer, stream=self.stream)
