"""Finds a contender's best variant and times it, within a budget."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

from compare.case import Case
from compare.contender import Contender, Variant
from compare.machine import loopback_bytes
from compare.pair import Crash, Failure, Pair
from compare.results import Entry, Timing, Trial
from compare.worker import Worker

FEWEST_REPETITIONS = 3
TRIAL_REPETITIONS = 5
LONGEST_TRIAL = 1.0  # Seconds of transfers.
GROWTH = 8  # The most that a trial's request grows by, from one transfer to the next.
NOTABLE_GAIN = 1.25


class Session:
    """Transfers on one connection."""

    def __init__(self, pair: Pair, case: Case) -> None:
        self.pair, self.case = pair, case
        self.moved, self.loopback_before = 0, loopback_bytes()

    def transfer(self, blocks: int) -> float:
        """The seconds from the first call on either side to the last completion."""
        spans = [span for span in self.pair.ask(Worker.transfer, self.case.draw(blocks)) if span]
        self.moved += self.case.nbytes_of(blocks)
        return max(end for _, end in spans) - min(start for start, _ in spans)

    def repeat(self, blocks: int, seconds: list[float], fewest: int, most: int, deadline: float) -> None:
        while len(seconds) < most and (len(seconds) < fewest or time.monotonic() < deadline):
            seconds.append(self.transfer(blocks))

    def verify(self) -> None:
        if not all(self.pair.ask(Worker.verify)):
            raise Failure("it left wrong bytes")

    def finish(self, blocks: int, cold: float, seconds: list[float]) -> Timing:
        loopback_share = (loopback_bytes() - self.loopback_before) / self.moved
        self.verify()
        transport = max(self.pair.ask(Worker.transport), key=len)
        self.pair.ask(Worker.disconnect)
        timing = Timing(self.case.nbytes_of(blocks), cold, seconds, round(loopback_share, 4), transport)
        if self.case.setting.over_tcp and not timing.used_tcp:
            raise Failure(f"it went around TCP: loopback carried {loopback_share:.0%} of the bytes")
        return timing


def try_briefly(session: Session, allowance: float) -> Timing:
    """Begins with one block, since a whole request may take a slow variant minutes."""
    blocks, whole, longest = 1, session.case.blocks, allowance / 3
    cold = session.transfer(blocks)
    deadline = time.monotonic() + allowance
    seconds = session.transfer(blocks)
    is_gaining = True  # While it is, the time is mostly fixed costs, and would misjudge a whole request.
    while blocks < whole and (is_gaining or 2 * seconds < longest):
        rate = blocks / seconds
        blocks = min(blocks * min(max(int(longest / seconds), 2), GROWTH), whole)
        seconds = session.transfer(blocks)
        is_gaining = blocks / seconds > NOTABLE_GAIN * rate
    samples = [seconds]
    session.repeat(blocks, samples, 1, TRIAL_REPETITIONS, deadline)
    return session.finish(blocks, cold, samples)


def time_fully(session: Session, blocks: int, repetitions: int, allowance: float) -> Timing:
    deadline = time.monotonic() + allowance
    cold = session.transfer(blocks)
    session.verify()  # It also clears the destination, so the warm transfers cannot live on this one.
    samples: list[float] = []
    session.repeat(blocks, samples, FEWEST_REPETITIONS, repetitions, deadline)
    return session.finish(blocks, cold, samples)


@dataclass
class Measurement:
    pair: Pair
    case: Case
    contender: type[Contender]
    repetitions: int
    budget: float  # Seconds. Half of them are for trials.

    def run(self) -> Entry:
        variants = self.contender.variants(self.case)
        trials = [Trial(variant.name, settings_of(variant)) for variant in variants]
        entry = Entry(self.contender.name, self.contender.title, self.contender.kind, trials=trials)
        candidates = list(zip(variants, trials, strict=True))
        start = time.monotonic()
        if len(candidates) > 1:
            candidates = self.rank(candidates)
        allowance = max(self.budget - (time.monotonic() - start), self.budget / 2)

        for variant, trial in candidates:
            blocks = self.blocks_that_fit(trial, allowance)
            script = partial(time_fully, blocks=blocks, repetitions=self.repetitions, allowance=allowance)
            if timing := self.attempt(variant, trial, script):
                entry.variant, entry.timing = variant.name, timing
                return entry
        entry.failure = next(trial.failure for trial in trials if trial.failure)
        return entry

    def rank(self, candidates: list[tuple[Variant, Trial]]) -> list[tuple[Variant, Trial]]:
        """Those that were tried and worked, the fastest first."""
        deadline = time.monotonic() + self.budget / 2
        allowance = min(self.budget / 4 / len(candidates), LONGEST_TRIAL)
        working: list[tuple[Variant, Trial]] = []
        for tried, (variant, trial) in enumerate(candidates):
            # The first to fail may be an odd one out, so the next gets its turn at any rate.
            if time.monotonic() > deadline and (working or tried >= 2):
                break
            if self.attempt(variant, trial, partial(try_briefly, allowance=allowance)):
                working.append((variant, trial))
        return sorted(working, key=lambda candidate: candidate[1].gb_per_s or 0, reverse=True)

    def blocks_that_fit(self, trial: Trial, allowance: float) -> int:
        """A whole request, or as large a part as can be repeated in time at the trial's rate."""
        blocks = self.case.blocks
        if trial.gb_per_s and trial.nbytes:
            affordable = trial.gb_per_s * 1e9 * allowance / (1 + FEWEST_REPETITIONS)
            while self.case.nbytes_of(blocks) > max(affordable, trial.nbytes):
                blocks //= 2
        return blocks

    def attempt(self, variant: Variant, trial: Trial, script: Callable[[Session], Timing]) -> Timing | None:
        """Runs the script on a new connection, and writes its first rate or its failure into the trial."""
        had_others = any(guest.kind == "peer" and guest != self.contender for guest in self.pair.guests)
        try:
            self.pair.connect(self.contender, self.case, variant)
            timing = script(Session(self.pair, self.case))
        except Failure as failure:
            self.pair.abandon(f"{self.contender.name}, {variant.name}: {failure}")
            if had_others and isinstance(failure, Crash):  # What another peer left may be to blame.
                return self.attempt(variant, trial, script)
            trial.failure = str(failure)
            return None
        if trial.gb_per_s is None:
            trial.gb_per_s, trial.nbytes = timing.gb_per_s, timing.nbytes
        return timing


def settings_of(variant: Variant) -> dict[str, object]:
    return {key: value for key, value in asdict(variant).items() if key != "name"}
