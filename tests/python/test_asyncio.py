"""Awaiting transfers and events."""

import asyncio
import gc
import os
import selectors
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import peerlane
from support import PATIENCE


def run(awaitable):
    async def bounded():
        return await asyncio.wait_for(awaitable, PATIENCE)

    return asyncio.run(bounded())


async def started(awaitable):
    """A task that has got as far as waiting."""
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0.01)
    assert not task.done()
    return task


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_awaiting_gives_none_or_raises_the_transfers_error(ctx, other, peers):
    async def main():
        buffer = bytearray(2)
        received, orphaned = await started(peers[1].recv(buffer)), await started(peers[1].recv(bytearray(2)))
        assert await peers[0].send(b"hi") is None
        await received
        assert buffer == b"hi"
        ctx.close()
        with pytest.raises(peerlane.PeerLost):
            await orphaned

    run(main())


def test_many_waits_share_a_descriptor_and_each_wakes_for_its_own(ctx):
    async def main():
        signal, before = ctx.signal(), open_descriptors()
        transfers = [signal.next() for _ in range(1000)]
        early, late = await started(asyncio.gather(*transfers[:500])), asyncio.gather(*transfers[500:])
        again = await started(transfers[-1])
        assert open_descriptors() <= before + 1
        signal.post(500)
        await early
        assert (late.done(), again.done()) == (False, False)
        signal.post(500)
        await asyncio.gather(late, again)

    run(main())


def test_a_waiting_loop_sleeps(ctx):
    class Counting(selectors.DefaultSelector):
        rounds = 0

        def select(self, timeout=None):
            self.rounds += 1
            return super().select(timeout)

    async def main():
        signal = ctx.signal()
        tasks = [await started(x) for x in (signal.when(1), signal.when(2), ctx.next_event_async())]
        signal.post()
        await tasks[0]
        selector.rounds = 0
        await asyncio.sleep(0.5)
        assert selector.rounds < 5
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    selector = Counting()
    loop = asyncio.SelectorEventLoop(selector)
    loop.run_until_complete(main())
    loop.close()


def test_cancelling_the_task_leaves_the_transfer_running(peers):
    buffer = bytearray(2)
    transfer = peers[1].recv(buffer)
    with pytest.raises(asyncio.TimeoutError):
        run(asyncio.wait_for(transfer, 0.02))
    assert not transfer.done()
    peers[0].send(b"hi")
    run(transfer)  # In a second loop.
    assert buffer == b"hi"


def test_loops_in_several_threads_await_one_transfer(ctx):
    signal, waiting = ctx.signal(), threading.Barrier(4, timeout=PATIENCE)
    transfer = signal.next()

    async def main():
        task = await started(transfer)
        waiting.wait()
        await task

    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(run, main()) for _ in range(3)]
        waiting.wait()
        signal.post()
        assert [result.result() for result in results] == [None] * 3


def test_an_abandoned_wait_leaves_nothing_behind(ctx):
    signal, loops = ctx.signal(), []
    transfer = signal.next()

    async def main():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        return await started(transfer), await started(ctx.next_event_async())

    gc.collect()
    before = open_descriptors()
    run(main())
    gc.collect()
    assert open_descriptors() <= before  # An earlier test's may have closed meanwhile.
    assert loops[0]() is None


def test_events_come_in_order_until_the_context_closes(ctx, other, peers):
    async def collect():
        events = []
        async for event in other.events():
            events.append(event.data if event.kind == "notice" else event.kind)
            if event.kind == "lost":
                other.close()
        return events

    async def main():
        task = await started(collect())
        for data in (b"a", b"b"):
            await peers[0].notify(data)
        peers[0].flush(PATIENCE)
        ctx.close()
        assert await task == [b"a", b"b", "lost"]

    run(main())


def test_each_event_goes_to_one_task_and_never_to_a_cancelled_one(other, peers):
    async def main():
        cancelled, *tasks = [await started(other.next_event_async()) for _ in range(3)]
        for data in (b"a", b"b"):
            peers[0].notify(data)
        peers[0].flush(PATIENCE)
        cancelled.cancel()
        assert {event.data for event in await asyncio.gather(*tasks)} == {b"a", b"b"}

    run(main())


@pytest.mark.parametrize("thread", ["the loop's", "another"])
def test_closing_the_context_wakes_everything(ctx, peers, thread):
    async def collect():
        return [event async for event in ctx.events()]

    async def main():
        signal = ctx.signal()
        waits = (peers[0].recv(bytearray(1)), signal.next(), ctx.next_event_async(), collect())
        tasks = [await started(wait) for wait in waits]
        await asyncio.to_thread(ctx.close) if thread == "another" else ctx.close()
        *errors, events = await asyncio.gather(*tasks, return_exceptions=True)
        assert [type(error) for error in errors] == [peerlane.Cancelled, peerlane.Cancelled, peerlane.Error]
        assert events == []

    run(main())
