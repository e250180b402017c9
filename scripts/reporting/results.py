"""Runs one step, and judges it."""

import contextlib
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from . import process
from .steps import Step


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    SKIPPED = "skipped"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Result:
    step: Step
    verdict: Verdict = Verdict.NOT_RUN
    remark: str = ""
    # What the report shows of it.
    output: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Case:
    verdict: Verdict
    # The path that it says it took, or why it was skipped.
    remark: str


def carry_out(step: Step, environment: Mapping[str, str]) -> Result:
    if step.obstacle:
        return Result(step, Verdict.SKIPPED, step.obstacle)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        # Given a folder, each test program of a script writes a file of its own.
        variables = {**environment, **step.variables, "GTEST_OUTPUT": f"json:{folder}/"}
        finished = process.run(step.command, variables, step.time_limit)
        cases = list(read_cases(Path(folder)))
    result = judge_cases(step, finished, cases) if step.has_cases else judge_program(step, finished)
    return replace(result, seconds=time.monotonic() - start)


def judge_program(step: Step, finished: process.Finished) -> Result:
    if finished.trouble:
        return Result(step, Verdict.FAILED, finished.trouble, finished.output)
    last_line = finished.output.rstrip().rpartition("\n")[2]
    return Result(step, Verdict.PASSED, last_line if step.ends_with_tally else "", finished.output)


def judge_cases(step: Step, finished: process.Finished, cases: list[Case]) -> Result:
    counts = Counter(case.verdict for case in cases)
    tally = ", ".join(f"{counts[verdict]} {verdict.value.lower()}" for verdict in Verdict if counts[verdict])
    if finished.trouble or counts[Verdict.FAILED] or not cases:
        remark = "; ".join(filter(None, [finished.trouble, tally])) or "it ran no case"
        return Result(step, Verdict.FAILED, remark, without_passed_cases(finished.output))
    if not counts[Verdict.PASSED]:
        return Result(step, Verdict.SKIPPED, distinct(case.remark for case in cases) or tally)
    paths = distinct(case.remark for case in cases if case.verdict is Verdict.PASSED)
    return Result(step, Verdict.PASSED, f"{tally}; by {paths}" if paths else tally)


def read_cases(folder: Path) -> Iterator[Case]:
    for file in folder.iterdir():
        # A program that was ended while it wrote has failed its step already.
        with contextlib.suppress(ValueError):
            for suite in json.loads(file.read_text(errors="replace"), strict=False)["testsuites"]:
                for case in suite["testsuite"]:
                    if case.get("failures"):
                        yield Case(Verdict.FAILED, "")
                    elif case["result"] == "COMPLETED":
                        yield Case(Verdict.PASSED, case.get("path", ""))
                    else:
                        yield Case(Verdict.SKIPPED, case.get("lack", ""))


def without_passed_cases(output: str) -> str:
    """The last case that began stays, since a hang or a crash was in it."""
    kept: list[str] = []
    start_of_case = 0
    for line in output.splitlines():
        if line.startswith("[ RUN      ]"):
            start_of_case = len(kept)
        if line.startswith(("[       OK ]", "[  SKIPPED ]")):
            del kept[start_of_case:]
        elif line and not line.startswith("[----------]"):
            kept.append(line)
        if line.startswith(("[  FAILED  ]", "[==========]", "[  PASSED  ]")):
            start_of_case = len(kept)
    return "\n".join(kept)


def distinct(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, texts)))
