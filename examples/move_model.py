"""Moves a model from device to device, as a program does that swaps models in and out of its GPUs.

    python examples/move_model.py [cpu cuda:0 cuda:1] [--layers 24]

The model goes round the devices by `peerlane.torch.to`, and a twin by PyTorch's `to`. Each move is timed, and
the two are compared after it.

Needs torch and a GPU.
"""

import argparse
import copy
import statistics
import sys
from collections import defaultdict
from time import perf_counter

import torch

import peerlane.torch

WIDTH = 2048


def main() -> int:
    args = parse_arguments()
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dtype=torch.bfloat16)
    model = torch.nn.Sequential(*(copy.deepcopy(layer) for _ in range(args.layers))).to(args.devices[0])
    twin = copy.deepcopy(model)
    nbytes = sum(parameter.nbytes for parameter in model.parameters())

    moves = list(zip(args.devices, args.devices[1:] + args.devices[:1], strict=True))
    times = defaultdict(list)
    for move in moves * args.rounds:
        start = now()
        peerlane.torch.to(model, move[1])
        middle = now()
        twin.to(move[1])
        times[move].append((middle - start, now() - middle))
        if not all(map(torch.equal, model.parameters(), twin.parameters())):
            print(f"on {move[1]} the weights are DIFFERENT")
            return 1

    print(f"{nbytes / 1e9:.2f} GB in {len(model.state_dict())} tensors, equal after every move")
    for (source, destination), rounds in times.items():
        ours, theirs = (nbytes / 1e9 / statistics.median(each) for each in zip(*rounds, strict=True))
        print(f"{source} to {destination}: peerlane {ours:.1f} GB/s, PyTorch {theirs:.1f} GB/s")
    return 0


def now() -> float:
    for gpu in range(torch.cuda.device_count()):
        torch.cuda.synchronize(gpu)
    return perf_counter()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    every_device = ["cpu", *(f"cuda:{gpu}" for gpu in range(torch.cuda.device_count()))]
    parser.add_argument("devices", nargs="*", default=every_device, help="default: the CPU and every GPU")
    parser.add_argument("--layers", type=int, default=24, help="of 100 MB each")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if len(args.devices) < 2 or args.layers < 1 or args.rounds < 1:
        parser.error("this needs two devices, one layer and one round at least")
    return args


if __name__ == "__main__":
    sys.exit(main())
