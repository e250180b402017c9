"""Pipeline parallelism: two processes each run half of a model, and activations pass between them.

    python examples/pipeline_parallel.py [--device cuda:0] [--graph] [--lane tcp]

On a GPU, `send` and `recv` are work on a CUDA stream, like the layers around them, and the host does not wait
for any microbatch. With --graph, each stage captures its step once, transfer included, and replays it. On the
CPU there are no streams, so the second stage waits for each message. Last, it runs the whole model by itself,
and checks that the outputs are the same.

Needs torch.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable

import torch

import peerlane

WIDTH = 256
ROWS = 128  # Of a microbatch.
LAYERS = 8
PATIENCE = 120  # Seconds for the other process to start.


def first_stage(args: argparse.Namespace, address: str) -> None:
    stream = use_stream(args.device)
    layers = make_model(args.device)[: LAYERS // 2]
    batches = make_batches(args)
    if args.spoil_batch:
        batches[-1, 0] += 1
    inputs = torch.zeros_like(batches[0])
    layers(inputs)  # A kernel's first launch blocks while any stream waits, so each is launched once now.

    with peerlane.Context(lanes=args.lane) as ctx:
        peer = ctx.connect(address)

        def step() -> peerlane.Transfer:
            return peer.send(layers(inputs), stream=stream)

        steps = Steps(step, stream, args.graph)
        for batch in batches:
            inputs.copy_(batch)
            steps.run()
        say(f"stage 1: queued {len(batches)} microbatches")
        ctx.next_event()  # The other stage has them all.
        steps.finish()


def second_stage(args: argparse.Namespace, ctx: peerlane.Context) -> torch.Tensor:
    stream = use_stream(args.device)
    layers = make_model(args.device)[LAYERS // 2 :]
    outputs = torch.zeros(args.microbatches, ROWS, WIDTH, device=args.device)
    activations, result = torch.zeros_like(outputs[0]), torch.zeros_like(outputs[0])
    result.copy_(layers(activations))
    peer = ctx.accept(PATIENCE)

    def step() -> peerlane.Transfer:
        # One buffer will do: the stream holds this receive back until the last step has read it.
        transfer = peer.recv(activations, stream=stream)
        if stream is None:
            transfer.wait()
        result.copy_(layers(activations))
        return transfer

    steps = Steps(step, stream, args.graph)
    for output in outputs:
        steps.run()
        output.copy_(result)
    steps.finish()
    how = "as replays of one graph" if args.graph else f"on lane {steps.transfers[-1].lane}"
    say(f"stage 2: received {len(outputs)} microbatches {how}")
    peer.notify(b"done").wait()
    return outputs


class Steps:
    """Runs a step again and again, by call or by graph replay."""

    def __init__(
        self, step: Callable[[], peerlane.Transfer], stream: torch.cuda.Stream | None, graph: bool
    ) -> None:
        self.step, self.stream = step, stream
        self.graph = torch.cuda.CUDAGraph() if graph else None
        self.transfers: list[peerlane.Transfer] = []
        if self.graph:
            with torch.cuda.graph(self.graph, stream=stream):
                self.transfers.append(step())  # This one stands for all the replays.

    def run(self) -> None:
        if self.graph:
            self.graph.replay()
        else:
            self.transfers.append(self.step())

    def finish(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()
        if self.graph:
            self.graph.reset()  # A graph holds its transfers' memory, and the context cannot close before.
        # A stream goes on after a failure, so only the transfers can tell of one.
        for transfer in self.transfers:
            if not transfer.captured:
                transfer.wait()
            elif transfer.error:
                raise transfer.error


def main() -> int:
    args = parse_arguments()
    with peerlane.Context(lanes=args.lane) as ctx:
        # CUDA does not survive a fork, so the second process is spawned.
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=first_stage, args=(args, ctx.address), daemon=True)
        process.start()
        outputs = second_stage(args, ctx)
        process.join()

    model = make_model(args.device)
    same = torch.equal(outputs, torch.stack([model(batch) for batch in make_batches(args)]))
    say(f"outputs: {'equal to' if same else 'DIFFERENT from'} those of one process")
    return 0 if same and process.exitcode == 0 else 1


# The rest makes no use of peerlane.


def say(line: str) -> None:
    """One write, where `print` makes two, so that the lines of two processes do not mix."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def use_stream(device: str) -> torch.cuda.Stream | None:
    """Makes a new stream the current one. The CPU has none."""
    if device == "cpu":
        return None
    stream = torch.cuda.Stream(device)
    torch.cuda.set_stream(stream)
    return stream


def make_model(device: str) -> torch.nn.Sequential:
    torch.manual_seed(0)  # Both processes need the same weights.
    layers = [
        torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.LayerNorm(WIDTH))
        for _ in range(LAYERS)
    ]
    return torch.nn.Sequential(*layers).requires_grad_(False).to(device)


def make_batches(args: argparse.Namespace) -> torch.Tensor:
    torch.manual_seed(1)
    return torch.randn(args.microbatches, ROWS, WIDTH).to(args.device)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--graph", action="store_true", help="capture each stage's step in a CUDA graph")
    parser.add_argument("--lane", choices=["cuda_ipc", "shm", "tcp"], help="default: the fastest that works")
    parser.add_argument("--microbatches", type=int, default=32)
    parser.add_argument("--spoil-batch", action="store_true", help="alter one input, to see the check fail")
    args = parser.parse_args()
    if args.microbatches < 1:
        parser.error("--microbatches must be at least 1")
    if args.graph and args.device == "cpu":
        parser.error("--graph needs a GPU")
    return args


if __name__ == "__main__":
    sys.exit(main())
