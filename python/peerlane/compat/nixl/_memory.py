"""Registered memory: an agent's own, and finding addresses in it or in a remote agent's."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

import peerlane
from peerlane.compat.nixl._descriptors import Integers, nixl_mem_t, nixlRegDList
from peerlane.compat.nixl._errors import nixlBackendError, nixlNotFoundError, translated


class Range(NamedTuple):
    memory: int
    address: int
    size: int
    device: int


@dataclass(frozen=True, eq=False)
class Bank:
    """Like ranges that were registered together, such as a cache's layers, so that one view spans them."""

    ranges: list[Range]
    view: peerlane.View  # Bytes, with a row for each range.
    token: str


class Directory:
    """The ranges of some banks, numbered."""

    def __init__(self, banks: Iterable[Bank]) -> None:
        self.banks = list(banks)

    @cached_property
    def members(self) -> Integers:
        """For each range: its bank's number, and its row there."""
        rows = [(number, row) for number, bank in enumerate(self.banks) for row in range(len(bank.ranges))]
        return np.array(rows, np.int64).reshape(-1, 2)

    @cached_property
    def _ranges(self) -> Integers:
        return np.array([each for bank in self.banks for each in bank.ranges], np.int64).reshape(-1, 4)

    def locate(
        self, memory: nixl_mem_t, addresses: Integers, spans: Integers, devices: Integers
    ) -> tuple[Integers, Integers]:
        """The range that holds each span, and the span's offset in it."""
        memories, starts, sizes, owners = self._ranges.T
        found = np.full(len(addresses), -1)
        for device in set(owners[memories == memory].tolist()):
            ranges = np.flatnonzero((memories == memory) & (owners == device))
            ranges = ranges[np.argsort(starts[ranges], kind="stable")]
            # Ranges may overlap. One that ends before an earlier one does is never needed.
            ends = starts[ranges] + sizes[ranges]
            ranges = ranges[ends == np.maximum.accumulate(ends)]
            before = np.searchsorted(starts[ranges], addresses, side="right") - 1
            nearest = ranges[before]
            room = starts[nearest] + sizes[nearest] - addresses
            held = (devices == device) & (before >= 0) & (spans >= 0) & (spans <= room)
            found[held] = nearest[held]
        if found.min() < 0:
            at = found.argmin()
            raise nixlNotFoundError(
                f"no one registration holds {spans[at]} bytes at {addresses[at]:#x} "
                f"of {memory.name}, device {devices[at]}"
            )
        return found, addresses - starts[found]


class Registry:
    """An agent's own memory. Every range is shared, writable, with whoever has the agent's metadata."""

    def __init__(self, context: peerlane.Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._counts: Counter[Range] = Counter()  # A range may be registered more than once.
        self._regions: dict[Bank, peerlane.Region] = {}
        self.directory = Directory([])

    def add(self, descs: nixlRegDList) -> None:
        if descs.memory not in (nixl_mem_t.DRAM_SEG, nixl_mem_t.VRAM_SEG):
            raise nixlNotFoundError(f"peerlane moves DRAM and VRAM, not {descs.memory.name}")
        counts = _count_ranges(descs)
        with self._lock:
            self._share(each for each in counts if each not in self._counts)
            self._counts += counts

    def remove(self, descs: nixlRegDList) -> None:
        """Blocks until no peer touches the memory."""
        counts = _count_ranges(descs)
        with self._lock:
            if unknown := counts - self._counts:
                _, address, size, _ = next(iter(unknown))
                raise nixlNotFoundError(f"{size} bytes at {address:#x} are not registered as one range")
            remaining = self._counts - counts
            ended = [bank for bank in self._regions if not all(each in remaining for each in bank.ranges)]
            try:
                for bank in ended:
                    self._regions[bank].close()
            except peerlane.Error as error:
                raise translated(error) from error  # The books are as before, so the call can be repeated.
            for bank in ended:
                del self._regions[bank]
            self._counts = remaining
            self._share(each for bank in ended for each in bank.ranges if each in remaining)

    def _share(self, ranges: Iterable[Range]) -> None:
        """All of them, or none."""
        alike = defaultdict(list)
        for each in ranges:
            alike[each.memory, each.size, each.device].append(each)
        added: dict[Bank, peerlane.Region] = {}
        try:
            for members in alike.values():
                region = self._register(members)
                added[Bank(members, region, region.share(writable=True, after=()))] = region
        except (peerlane.Error, ValueError, TypeError) as error:
            for region in added.values():
                region.close()
            raise nixlBackendError(error) from error
        else:
            self._regions |= added
        finally:
            self.directory = Directory(self._regions)

    def _register(self, ranges: list[Range]) -> peerlane.Region:
        register = self._context.register_memory
        region = register([register(each.address, each.size) for each in ranges])
        if ranges[0].memory == nixl_mem_t.VRAM_SEG and region.device == "cpu" and region.nbytes:
            raise ValueError(f"{ranges[0].address:#x} was given as VRAM, but is not on a GPU")
        return region


def _count_ranges(descs: nixlRegDList) -> Counter[Range]:
    return Counter(Range(int(descs.memory), *row) for row in descs.table.tolist())
