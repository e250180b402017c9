"""Weight updates: a trainer writes its new weights straight into an inference process's model.

    python examples/weight_update.py [--device cuda:0] [--lane tcp] [--rounds 5]

The inference process shares its parameters once. The trainer plans one copy of them all, and starts it after
each round of training. Two signals hand the weights back and forth: "idle" says that inference has stopped
reading them, and "updated" that the last new byte has landed. On a GPU, streams wait for those, and neither
host does. Last, the trainer checks each round's inference outputs against its own.

Needs torch.
"""

import argparse
import multiprocessing
import sys

import torch

import peerlane

WIDTH = 256
STEPS = 4  # Of training, in a round.
PATIENCE = 120  # Seconds for the other process to start.


def serve(args: argparse.Namespace, address: str) -> None:
    order = Order(args.device)
    model = make_model(args.device, seed=1).requires_grad_(False)
    prompts = make_prompts(args.device)
    outputs = torch.zeros(args.rounds, *prompts.shape, device=args.device)
    model(prompts)  # A kernel's first launch blocks while any stream waits, so each is launched once now.

    with peerlane.Context(lanes=args.lane) as ctx:
        trainer = ctx.connect(address)
        ctx.register_memory(dict(model.named_parameters())).share(writable=True, name="weights")
        updated = ctx.signal()
        updated.share(name="updated")
        idle: peerlane.Signal = trainer.open("idle")

        for output in outputs:
            order.add(idle.post(stream=order.stream))
            order.add(updated.next(order.stream))
            output.copy_(model(prompts))
        order.finish()
        say(f"inference: served {updated.value} versions of the weights")

        trainer.send(outputs.cpu()).wait()
        trainer.flush()


def train(args: argparse.Namespace, ctx: peerlane.Context) -> list[bool]:
    """Returns, for each round, whether inference gave the trainer's outputs."""
    order = Order(args.device)
    model = make_model(args.device, seed=0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    prompts = make_prompts(args.device)
    expected = torch.zeros(args.rounds, *prompts.shape, device=args.device)

    idle = ctx.signal()
    idle.share(name="idle")
    server = ctx.accept(PATIENCE)
    updated: peerlane.Signal = server.open("updated")
    # Parameters match by name, and all of them move as one transfer.
    update = ctx.plan(server.open("weights"), dict(model.named_parameters()))

    for number, output in enumerate(expected, start=1):
        train_round(model, optimizer, args.device)
        with torch.no_grad():
            output.copy_(model(prompts))  # This round has now launched every kernel that later ones do.
        order.add(idle.next(order.stream))
        if number == args.skip_round:
            order.add(updated.post(stream=order.stream))
        else:
            order.add(update.start(stream=order.stream, signal=updated))
    order.finish()
    say(f"trainer: each update is {update.nbytes:,} bytes on lane {update.lane}")

    served = torch.zeros(expected.shape)
    server.recv(served).wait()
    return [torch.equal(theirs, ours) for theirs, ours in zip(served, expected.cpu(), strict=True)]


class Order:
    """Keeps transfers in program order. On a GPU the stream waits for each, and on the CPU the host."""

    def __init__(self, device: str) -> None:
        self.stream = None if device == "cpu" else torch.cuda.Stream(device)
        if self.stream is not None:
            torch.cuda.set_stream(self.stream)
        self.transfers: list[peerlane.Transfer] = []

    def add(self, transfer: peerlane.Transfer) -> None:
        if self.stream is None:
            transfer.wait()
        self.transfers.append(transfer)

    def finish(self) -> None:
        """A stream goes on after a failure, so only the transfers can tell of one."""
        for transfer in self.transfers:
            transfer.wait()


def main() -> int:
    args = parse_arguments()
    with peerlane.Context(lanes=args.lane) as ctx:
        # CUDA does not survive a fork, so the second process is spawned.
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=serve, args=(args, ctx.address), daemon=True)
        process.start()
        checks = train(args, ctx)
        process.join()
    for number, same in enumerate(checks, start=1):
        say(f"round {number}: outputs {'equal to' if same else 'DIFFERENT from'} the trainer's")
    return 0 if all(checks) and process.exitcode == 0 else 1


# The rest makes no use of peerlane.


def say(line: str) -> None:
    """One write, where `print` makes two, so that the lines of two processes do not mix."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def make_model(device: str, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    return torch.nn.Sequential(
        torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)
    ).to(device)


def make_prompts(device: str) -> torch.Tensor:
    return torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(2)).to(device)


def train_round(model: torch.nn.Module, optimizer: torch.optim.Optimizer, device: str) -> None:
    """Teaches the model to reverse its input."""
    for _ in range(STEPS):
        batch = torch.randn(64, WIDTH, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch.flip(1)).backward()
        optimizer.step()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--lane", choices=["cuda_ipc", "shm", "tcp"], help="default: the fastest that works")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-round", type=int, help="leave out that round's update, to see the check fail")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


if __name__ == "__main__":
    sys.exit(main())
