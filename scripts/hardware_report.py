#!/usr/bin/env python3
"""Checks this machine's GPUs and NICs, and writes a report to attach to an issue. See docs/hardware.md."""

import argparse
import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reporting import system
from reporting.document import Report
from reporting.hardware import Hardware
from reporting.privacy import Censor
from reporting.results import Result, Verdict, carry_out
from reporting.steps import Planner, Step, environment_for_steps

NOTHING_COULD_RUN = 77
SECONDS_FOR_TOPOLOGY = 120


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("it must be more than 0")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=[], metavar="STEP", help="steps or groups, such as gpu/GPU0 or pair")
    add("--list", action="store_true", help="list the steps for this machine, and run none")
    add("--time-limit", type=seconds, metavar="SECONDS", help="for each step, in place of its own")
    add("--build", type=Path, default=system.ROOT / "build/dev", metavar="FOLDER", help="default: build/dev")
    add(
        "--output",
        type=Path,
        default=system.ROOT / "build/report.md",
        metavar="FILE",
        help="default: build/report.md",
    )
    return parser


def survey(build: Path, time_limit: float, environment: Mapping[str, str]) -> tuple[Hardware | None, Result]:
    """The result has the tables, or else what went wrong."""
    step = Step("topo", (build / "cli/peerlane", "topo"), time_limit=time_limit)
    listed = carry_out(replace(step, command=(*step.command, "--json")), environment)
    if listed.verdict is Verdict.FAILED:
        return None, listed
    try:
        hardware = Hardware.parse(listed.output, environment.get("CUDA_VISIBLE_DEVICES"))
    except (ValueError, LookupError) as error:
        return None, replace(listed, verdict=Verdict.FAILED, remark=f"its JSON cannot be read: {error}")
    return hardware, carry_out(step, environment)


def exit_status(topo: Result, checks: list[Result]) -> int:
    verdicts = {result.verdict for result in checks}
    if topo.verdict is Verdict.FAILED or verdicts & {Verdict.FAILED, Verdict.NOT_RUN}:
        return 1
    return 0 if Verdict.PASSED in verdicts else NOTHING_COULD_RUN


def run_steps(report: Report, environment: Mapping[str, str], output: Path, censor: Censor) -> None:
    """Writes the report before each step, since a step may take the machine down."""

    def save() -> None:
        with output.open("w", encoding="utf-8") as file:
            file.write(censor(report.markdown()))
            file.flush()
            os.fsync(file.fileno())

    try:
        for number, result in enumerate(report.results):
            print(f"[{number + 1}/{len(report.results)}] {result.step.name}: ", end="", flush=True)
            if result.verdict is Verdict.NOT_RUN:
                report.results[number] = replace(result, remark="the run ended during this step")
                save()
                result = report.results[number] = carry_out(result.step, environment)
            print(result.verdict.value + (f" ({result.remark})" if result.remark else ""))
    except KeyboardInterrupt:
        print("interrupted")
    save()


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    if not (build / "cli/peerlane").exists():
        parser.error(f"{build} has no build; run `make dev` first")
    # A step has a session of its own, so only this process can end it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)

    environment = environment_for_steps(os.environ)
    found, topo = survey(build, arguments.time_limit or SECONDS_FOR_TOPOLOGY, environment)
    hardware = found or Hardware()
    steps = Planner(build, hardware).steps()
    if found is None:
        steps = [
            replace(step, obstacle=step.obstacle and "topo failed, so the hardware is unknown")
            for step in steps
        ]
    elif unknown := [name for name in arguments.only if not any(step.is_among([name]) for step in steps)]:
        parser.error(f"this machine has no step {', '.join(unknown)}; see --list")
    steps = [step for step in steps if not arguments.only or step.is_among(arguments.only)]
    if arguments.list:
        for step in steps:
            print(step.name + (f" (skipped: {step.obstacle})" if step.obstacle else ""))
        return 0

    pending = [Result(replace(step, time_limit=arguments.time_limit or step.time_limit)) for step in steps]
    report = Report(
        stand_ins=system.stand_ins(hardware.ports),
        system=system.describe(build, hardware.ports, environment),
        topology=hardware.topology,
        selection=arguments.only,
        results=[topo, *pending],
    )
    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        run_steps(report, environment, arguments.output, Censor({system.ROOT: ".", build: "build/dev"}))
    except OSError as error:
        sys.exit(f"the report cannot be written: {error}")
    print(f"\n{report.tally()}. Read {arguments.output}, and attach it to an issue.")
    return exit_status(topo, report.results[1:])


if __name__ == "__main__":
    sys.exit(main())
