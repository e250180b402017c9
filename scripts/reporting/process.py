"""Runs a program under a time limit, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# A process that is stuck in the driver outlasts even SIGKILL.
SECONDS_TO_DIE = 5


@dataclass(frozen=True)
class Finished:
    output: str
    # Such as "exited with 1". None after a success.
    trouble: str | None


def run(command: Sequence[str | Path], environment: Mapping[str, str], time_limit: float) -> Finished:
    # Unlike a pipe, a file needs no wait for whoever else has it open.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return Finished(str(error), "could not be started")
        try:
            trouble = describe_status(process.wait(time_limit))
        except subprocess.TimeoutExpired:
            trouble = f"hung: it was ended after {time_limit:g} s"
        finally:
            end_session(process)
        output.seek(0)
        return Finished(output.read().decode(errors="replace"), trouble)


def describe_status(status: int) -> str | None:
    if status == -signal.SIGALRM:
        return "hung: the watchdog of the tests ended it"
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    return f"exited with {status}" if status else None


def end_session(leader: subprocess.Popen[bytes]) -> None:
    """A process group would miss those that `timeout` starts."""
    deadline = time.monotonic() + SECONDS_TO_DIE
    while (members := living_members(leader.pid)) and time.monotonic() < deadline:
        for member in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, signal.SIGKILL)
        time.sleep(0.02)
    leader.poll()


def living_members(session: int) -> list[int]:
    members = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, _parent, _group, its_session, *_ = (
                (process / "stat").read_bytes().rpartition(b")")[2].split()
            )
            if int(its_session) == session and state != b"Z":
                members.append(int(process.name))
    return members
