"""Transfers and events in asyncio. The loop watches descriptors, so nothing polls."""

import asyncio
import os
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from peerlane._core import Context, Error, Event, Transfer, _Doorbell


class _Waiters:
    """The tasks of one loop that await transfers. They share a descriptor, and keep this alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._doorbell = _Doorbell()
        self._futures: dict[int, asyncio.Future[None]] = {}

    async def until_done(self, transfer: Transfer) -> None:
        ticket = self._doorbell.watch(transfer)
        if not self._futures:
            self._loop.add_reader(self._doorbell.fileno(), self._answer)
        self._futures[ticket] = self._loop.create_future()
        try:
            await self._futures[ticket]
        finally:
            del self._futures[ticket]
            if not self._futures:
                self._loop.remove_reader(self._doorbell.fileno())

    def _answer(self) -> None:
        for ticket in self._doorbell.answer():
            if ticket in self._futures:
                _wake(self._futures[ticket])


# By the loop's id, so that this table keeps no loop alive.
_waiters: WeakValueDictionary[int, _Waiters] = WeakValueDictionary()


async def wait(transfer: Transfer) -> None:
    # Waiting for a captured transfer raises at once.
    if not (transfer.done() or transfer.captured):
        loop = asyncio.get_running_loop()
        await (_waiters.get(id(loop)) or _waiters.setdefault(id(loop), _Waiters(loop))).until_done(transfer)
    transfer.wait()


async def next_event(context: Context) -> Event:
    # The task takes the event itself, so a cancelled one takes none.
    while (event := context.next_event(0)) is None:
        await _until_readable(context)
    return event


async def events(context: Context) -> AsyncIterator[Event]:
    while True:
        try:
            event = await next_event(context)
        except Error:  # The context is closed.
            return
        yield event


async def _until_readable(context: Context) -> None:
    loop = asyncio.get_running_loop()
    try:
        # A loop allows one reader a descriptor. A duplicate also outlives the context, and is readable then.
        descriptor = os.dup(context.fileno())
    except OSError:
        _check_open(context)
        raise
    try:
        _check_open(context)
        readable: asyncio.Future[None] = loop.create_future()
        loop.add_reader(descriptor, _wake, readable)
        await readable
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


def _check_open(context: Context) -> None:
    """Another thread may have closed the context, and so its descriptor, just before that was duplicated."""
    context.fileno()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
