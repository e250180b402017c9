"""What the small benchmarks have in common: their options, and a table or JSON of their rows."""

import argparse
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import torch

import peerlane

Row = dict[str, str | float | None]


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def parser_for(description: str | None, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=positive, default=seconds, help="for each row")
    parser.add_argument(
        "--shrink", type=int, choices=[1, 2, 4, 8, 16, 32], default=1, help="divides the layers"
    )
    parser.add_argument("--json", action="store_true")
    return parser


def hardware(device: str) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    host = f"{len(os.sched_getaffinity(0))} cores" + (f" of {model[1]}" if model else "")
    return host if device == "cpu" else f"one {torch.cuda.get_device_name(device)}, {host}"


def report(args: argparse.Namespace, rows: Sequence[Row]) -> None:
    setting = {"peerlane": peerlane.__version__, "hardware": hardware(args.device), "shrink": args.shrink}
    if args.json:
        print(json.dumps({"version": 1, **setting, "rows": rows}, indent=2))
        return
    print(f"{setting['hardware']}, shrunk by {args.shrink}, bytes verified")
    cells = [
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows
    ]
    lines = [list(rows[0]), *cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))
