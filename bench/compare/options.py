"""The command line."""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from compare.settings import SETTINGS
from workloads import CACHES

WORKLOADS = [*CACHES, "weights", "contiguous"]
UNITS = {"": 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"there is no '{unknown[0]}'; choose from {', '.join(choices)}")
        return list(dict.fromkeys(names))

    return parse


def sizes(text: str) -> list[int]:
    def parse(word: str) -> int:
        match = re.fullmatch(r"(\d+)(B|KiB|MiB|GiB|)", word)
        nbytes = int(match[1]) * UNITS[match[2]] if match else 0
        if nbytes == 0 or nbytes % 8:
            raise argparse.ArgumentTypeError(f"'{word}' is no multiple of 8 bytes, such as 8, 64KiB or 1GiB")
        return nbytes

    return list(dict.fromkeys(map(parse, text.split(","))))


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is no positive number of seconds")
    return float(text)


def parse_options(contenders: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m compare",
        description="Runs the same transfers through peerlane and its peers. See docs/compare.md.",
    )

    def add_list(option: str, choices: list[str], default: list[str] | None, remark: str = "") -> None:
        description = f"some of {','.join(choices)} (default: all{remark})"
        parser.add_argument(option, type=some_of(choices), default=default, metavar="A,B", help=description)

    def add(option: str, parse: Callable[[str], object], default: str, name: str, description: str) -> None:
        description += f" (default: {default})"
        parser.add_argument(option, type=parse, default=default, metavar=name, help=description)

    add_list("--settings", list(SETTINGS), None, " that this machine can run")
    add_list("--workloads", WORKLOADS, WORKLOADS)
    add_list("--contenders", contenders, contenders)
    add("--sizes", sizes, "64KiB,4MiB,256MiB", "A,B", "of the workload contiguous")
    add("--shrink", int, "1", "N", "divides a cache's layers and a weight's rows")
    add("--repetitions", int, "11", "N", "warm transfers, if the budget allows")
    add("--budget", seconds, "30", "SECONDS", "for one contender on one workload in one setting")
    add("--patience", seconds, "120", "SECONDS", "after which one step counts as a hang")
    add("--output", Path, "build/compare.json", "FILE", "the result file")

    options = parser.parse_args()
    if options.repetitions < 1:
        parser.error("--repetitions must be at least 1")
    if options.shrink < 1 or options.shrink.bit_count() != 1:
        parser.error("--shrink must be a power of two")
    return options
