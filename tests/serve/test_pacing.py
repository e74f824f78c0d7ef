import asyncio
import gc
import socket
import sys
import weakref
from contextlib import ExitStack

import pytest

from kernel_app.serve.pacing import Collector, new_event_loop


def with_ready_sockets(count, on_ready, main):
    with ExitStack() as stack, asyncio.Runner(loop_factory=new_event_loop) as runner:
        ends = []
        for _ in range(count):
            ours, theirs = map(stack.enter_context, socket.socketpair())
            theirs.send(b"x")
            runner.get_loop().add_reader(ours, on_ready, ours)
            ends.append(ours)
        return runner.run(asyncio.wait_for(main(ends), 10))


def test_a_task_gets_ahead_of_a_crowd_of_sockets_and_each_of_them_gets_its_turn():
    served = []

    async def main(ends):
        for _ in range(3):
            await asyncio.sleep(0)
        ahead = len(served)
        while len(served) < len(ends):
            await asyncio.sleep(0)
        return ahead, set(served[: len(ends)]) == set(ends)

    ahead, fair = with_ready_sockets(100, served.append, main)
    assert (ahead < 100, fair) == (True, True)


def test_a_socket_that_was_quiet_goes_ahead_of_busy_ones(monkeypatch):
    monkeypatch.setattr("kernel_app.serve.pacing._POLL_SECONDS", 0)
    served = []

    async def main(ends):
        while len(served) < 3 * len(ends):
            await asyncio.sleep(0)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.send(b"x")
            asyncio.get_running_loop().add_reader(ours, served.append, ours)
            served.clear()
            while ours not in served:
                await asyncio.sleep(0)
            asyncio.get_running_loop().remove_reader(ours)
            return served.index(ours)

    assert with_ready_sockets(100, served.append, main) < 20


def test_a_reader_that_replaces_another_is_not_dropped_for_the_old_ones_event():
    served = set()

    async def main(ends):
        for end in ends:
            asyncio.get_running_loop().remove_reader(end)
            asyncio.get_running_loop().add_reader(end, served.add, end)
        for _ in range(100):
            await asyncio.sleep(0)
        return served == set(ends)

    assert with_ready_sockets(100, lambda end: None, main)


class Cycle:
    def __init__(self):
        self.me = self


@pytest.fixture
def collector():
    gc.disable()
    yield Collector()
    gc.unfreeze()
    gc.enable()


def test_young_garbage_goes_at_the_next_step_and_old_garbage_once_memory_has_grown(collector, monkeypatch):
    kept = Cycle()
    young, old = weakref.ref(Cycle()), weakref.ref(kept)
    collector.step(requests=0)
    del kept
    collector.step(requests=0)
    assert (young(), old() is None) == (None, False)
    doubled = 2 * sys.getallocatedblocks()
    monkeypatch.setattr("sys.getallocatedblocks", lambda: doubled)
    collector.step(requests=500)
    assert old() is not None
    collector.step(requests=0)
    assert old() is None
