"""What the comparison asks of each way to move the bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from compare.case import Case, Request
from compare.results import Kind
from compare.settings import Setting
from compare.side import Role, Side

Move: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Variant:
    name: str
    caller: Role | None  # The side that makes the calls, or None if both do.
    threads: int = 1
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


def variant_name(call: str, threads: int, *details: str) -> str:
    return ", ".join([call, *[f"{threads} threads"] * (threads > 1), *details])


class Contender(ABC):
    """One side of a connection. The class methods run in the supervisor, and the rest in both processes."""

    name: ClassVar[str]
    title: ClassVar[str]
    kind: ClassVar[Kind] = "peer"
    module: ClassVar[str] = "torch"  # It must be installed.
    distributions: ClassVar[tuple[str, ...]] = ()  # The versions of those that are installed are recorded.
    needs_own_network: ClassVar[bool] = True  # It may listen on every interface.
    reads_environment_once: ClassVar[bool] = False  # Other variables then take other processes.

    @classmethod
    def runs_in(cls, setting: Setting) -> bool:
        return True

    @classmethod
    def obstacle(cls, folder: Path) -> str | None:
        """Builds in the folder whatever it needs, and says why it cannot run, if so."""
        return None if find_spec(cls.module) else f"the package {cls.module} is not installed"

    @classmethod
    @abstractmethod
    def variants(cls, case: Case) -> list[Variant]:
        """The likeliest to win first, since a small budget may not reach the rest."""

    def __init__(self, side: Side, case: Case, variant: Variant) -> None:
        self.side, self.case, self.variant = side, case, variant
        self.calls = variant.caller in (None, side.role)
        self.transport = ""  # What carried the bytes, where the contender can tell.
        self.teardown = ExitStack()

    @abstractmethod
    def connect(self) -> None:
        """Registers the memory and meets the other side. What `teardown` is given undoes it."""

    @abstractmethod
    def prepare(self, request: Request) -> Move:
        """Does what an engine would do beforehand, and returns the timed call, which waits for the bytes."""

    def serving(self) -> AbstractContextManager[None]:
        """Surrounds the time in which only the other side is in its call."""
        return nullcontext()
