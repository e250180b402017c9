"""Threads for contenders whose calls release the GIL."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from compare.contender import Move
from workloads import synchronize


class Crew(ThreadPoolExecutor):
    def __init__(self, threads: int, device: str) -> None:
        # Synchronising makes the GPU's context current, which libraries that call the driver expect.
        super().__init__(threads, initializer=synchronize, initargs=(device,))
        # The threads start now, and not in somebody's time.
        all_started = threading.Barrier(threads)
        list(self.map(lambda _: all_started.wait(), range(threads)))

    def together(self, moves: Sequence[Move]) -> Move:
        """One call that makes all of these at once, the first on its own thread."""
        first, *rest = moves

        def move() -> None:
            others = [self.submit(each) for each in rest]
            first()
            for other in others:
                other.result()

        return move if rest else first
