"""The report, as Markdown."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .results import Result, Verdict
from .steps import Step

LINES_AT_EACH_END = 100


@dataclass(frozen=True)
class Report:
    stand_ins: list[str]
    system: Mapping[str, str]
    topology: Mapping[str, Any]
    # The names that were asked for, or none for all.
    selection: list[str]
    results: list[Result]

    def tally(self) -> str:
        counts = Counter(result.verdict for result in self.results)
        return ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict if counts[verdict])

    def markdown(self) -> str:
        return "\n\n".join(self._paragraphs()) + "\n"

    def _paragraphs(self) -> Iterator[str]:
        yield "# peerlane hardware report"
        if self.stand_ins:
            yield f"**NOT REAL HARDWARE: {'; '.join(self.stand_ins)}.**"
        yield f"Steps: **{self.tally()}.**"
        if self.selection:
            yield f"Only these were asked for: {', '.join(self.selection)}."
        yield table(["What", "Here"], self.system.items())

        yield "## Summary"
        yield table(["Step", "On", "Result", "Seconds", "Remark"], map(summary_row, self.results))

        for heading, verdict in (("Failures", Verdict.FAILED), ("Output", Verdict.PASSED)):
            shown = [result for result in self.results if result.verdict is verdict and result.output]
            if shown:
                yield f"## {heading}"
            for result in shown:
                yield f"### {result.step.name}"
                yield fenced(f"$ {command_line(result.step)}\n{shortened(result.output)}")

        if self.topology:
            yield "## Topology"
            yield "`peerlane topo --from -` reads this line."
            yield fenced(json.dumps(self.topology, separators=(",", ":")), "json")


def summary_row(result: Result) -> list[str]:
    seconds = "" if result.seconds is None else f"{result.seconds:.0f}"
    return [result.step.name, result.step.subject, result.verdict.value, seconds, result.remark]


def command_line(step: Step) -> str:
    variables = [f"{name}={value}" for name, value in step.variables.items()]
    return shlex.join([*variables, *map(str, step.command)])


def table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def shortened(output: str) -> str:
    """By whole lines, since half a secret would not be recognised as one."""
    lines = output.rstrip().splitlines()
    if (excess := len(lines) - 2 * LINES_AT_EACH_END) > 0:
        lines[LINES_AT_EACH_END:-LINES_AT_EACH_END] = [f"... {excess} more lines ..."]
    return "\n".join(lines)


def fenced(text: str, language: str = "") -> str:
    return f"````{language}\n{text}\n````"
