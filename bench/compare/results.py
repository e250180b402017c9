"""The result file, which the table and the charts are made from."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

FORMAT_VERSION = 1

Kind = Literal["ceiling", "peerlane", "peer"]


@dataclass
class Timing:
    """Verified transfers of one size on one connection."""

    nbytes: int
    cold_seconds: float
    seconds: list[float]
    loopback_share: float  # The bytes that crossed loopback, for each byte that was moved.
    transport: str

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def gb_per_s(self) -> float:
        return self.nbytes / self.median / 1e9

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a fraction of the median."""
        if len(self.seconds) < 2:
            return 0
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return (high - low) / 2 / self.median

    @property
    def used_tcp(self) -> bool:
        return self.loopback_share >= 1


@dataclass
class Trial:
    """A variant, and what it got. With neither a rate nor a failure, the budget ended before its turn."""

    name: str
    settings: dict[str, Any]
    gb_per_s: float | None = None
    nbytes: int | None = None
    failure: str | None = None


@dataclass
class Entry:
    """A contender's timing in its best variant, or else why it has none."""

    contender: str
    title: str
    kind: Kind
    variant: str | None = None
    timing: Timing | None = None
    failure: str | None = None
    trials: list[Trial] = field(default_factory=list)


@dataclass
class Comparison:
    setting: str
    workload: str
    nbytes: int
    entries: list[Entry] = field(default_factory=list)

    def fastest(self, kind: Kind) -> float | None:
        """In GB/s."""
        rates = [entry.timing.gb_per_s for entry in self.entries if entry.kind == kind and entry.timing]
        return max(rates, default=None)


@dataclass
class Results:
    hardware: dict[str, Any]
    versions: dict[str, str]
    options: dict[str, Any]
    finished: bool = False
    comparisons: list[Comparison] = field(default_factory=list)

    def describe_hardware(self, with_gpu: bool) -> str:
        host = f"{self.hardware['cores']} cores of {self.hardware['cpu']}"
        return f"{self.hardware['gpu']}, {host}" if with_gpu else host

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that a run that is killed leaves a whole one."""
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(json.dumps({"version": FORMAT_VERSION} | asdict(self), indent=1) + "\n")
        draft.replace(path)


def load(path: Path) -> Results:
    def entry(fields: dict[str, Any]) -> Entry:
        fields["timing"] = fields["timing"] and Timing(**fields["timing"])
        fields["trials"] = [Trial(**each) for each in fields["trials"]]
        return Entry(**fields)

    def comparison(fields: dict[str, Any]) -> Comparison:
        fields["entries"] = [entry(each) for each in fields["entries"]]
        return Comparison(**fields)

    try:
        fields = json.loads(path.read_text())
        if (version := fields.pop("version")) == FORMAT_VERSION:
            fields["comparisons"] = [comparison(each) for each in fields["comparisons"]]
            return Results(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is no result file: {error!r}") from error
    raise ValueError(f"{path} has version {version}, and only {FORMAT_VERSION} can be read")
