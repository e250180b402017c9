"""A comparison as text."""

from compare.results import Comparison, Entry, Timing
from compare.settings import SETTINGS


def figure(value: float) -> str:
    """At least three digits, and no exponent."""
    decimals = next((count for count in range(8) if value >= 10 ** (2 - count)), 8)
    return f"{value:,.{decimals}f}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def size(nbytes: int) -> str:
    power = min((nbytes.bit_length() - 1) // 10, 3)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def heading(comparison: Comparison) -> str:
    return f"{comparison.workload}, {size(comparison.nbytes)}"


def remarks(comparison: Comparison, entry: Entry, timing: Timing) -> str:
    notes = [entry.variant, timing.transport]
    if timing.used_tcp and not SETTINGS[comparison.setting].over_tcp:
        notes.append("went over TCP")
    if timing.nbytes < comparison.nbytes:
        notes.append(f"timed on 1/{comparison.nbytes // timing.nbytes} of the blocks")
    if failed := sum(trial.failure is not None for trial in entry.trials):
        notes.append(f"{failed} of {len(entry.trials)} variants failed")
    if untried := sum(trial.failure is None and trial.gb_per_s is None for trial in entry.trials):
        notes.append(f"no time for {untried} of {len(entry.trials)} variants")
    return "; ".join(filter(None, notes))


def row(name: str, figures: list[str], rest: str) -> str:
    return f"  {name:<11}{''.join(f'{text:>10}' for text in figures)}  {rest}"


def table(comparison: Comparison) -> str:
    fastest_peer = comparison.fastest("peer")
    lines = [
        f"{heading(comparison)}. {SETTINGS[comparison.setting].title}",
        row("", ["GB/s", "median", "spread", "cold", "ratio"], "best variant"),
    ]
    for entry in comparison.entries:
        if timing := entry.timing:
            ratio = f"{figure(timing.gb_per_s / fastest_peer)}x" if fastest_peer else "-"
            times = [duration(timing.median), f"{timing.spread:.1%}", duration(timing.cold_seconds)]
            figures = [figure(timing.gb_per_s), *times, ratio]
            lines.append(row(entry.contender, figures, remarks(comparison, entry, timing)))
        else:
            lines.append(row(entry.contender, [], f"no figure: {entry.failure}"))
    return "\n".join(lines)
