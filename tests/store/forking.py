"""A host that uses a store and then forks. Run as: forking.py SCENARIO STORE_URL MODEL_URL."""

import asyncio
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time

from kernel_app import ChatCompletionAgent, OpenAIChatService, SqlStore, Team
from kernel_app.concurrency import block_on

scenario, url, model = sys.argv[1:]
store = SqlStore(url)


def in_child(job):
    """The child leaves as a gunicorn worker does, through Python's own clean-up."""
    if not (child := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(30)
        job()
        gc.collect()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def sessions():
    return sorted(it.id for it in block_on(store.sessions(limit=None)))


def runs():
    team = Team(ChatCompletionAgent(name="A", service=OpenAIChatService("scripted", base_url=model)))

    def talk(name):
        assert team.session(name, store=store).run_sync("Hi").text == "Hello."
        assert asyncio.run(team.session(name, store=store).run("Again")).text == "Hello."

    talk("before")
    in_child(lambda: talk("child"))
    worker = multiprocessing.get_context("fork").Process(target=talk, args=("worker",))
    worker.start()
    talk("meanwhile")
    worker.join()
    talk("after")
    assert sessions() == ["after", "before", "child", "meanwhile", "worker"]


def writes():
    done, made = threading.Event(), []

    async def write():
        while not done.is_set():
            async with store.lock("writer"):
                made.append((await store.create(f"p{len(made)}", team="T")).id)

    async def pragmas():
        names = ("secure_delete", "synchronous", "journal_mode", "integrity_check")
        return await store._database.read(lambda it: [it.exec_driver_sql(f"PRAGMA {n}").scalar() for n in names])

    def child(name):
        asyncio.run(store.create(name, team="T"))
        assert not url.startswith("sqlite") or asyncio.run(pragmas()) == [1, 2, "wal", "ok"]

    sessions()
    thread = threading.Thread(target=lambda: asyncio.run(write()), daemon=True)
    thread.start()
    while not made:
        time.sleep(0.01)
    for number in range(8):
        in_child(lambda number=number: child(f"c{number}"))
    done.set()
    thread.join()
    assert sessions() == sorted([*made, *(f"c{number}" for number in range(8))])


def holds():
    def child():
        assert asyncio.run(store.is_busy("held"))
        assert not asyncio.run(store.is_busy("free"))

    lock = store.lock("held")
    block_on(lock.__aenter__())
    in_child(child)
    in_child(child)  # The first one's exit has not freed the lock.
    reading, writing = os.pipe()
    if not (waiting := os.fork()):
        os.read(reading, 1)
        sys.exit(asyncio.run(store.is_busy("held")))
    block_on(lock.__aexit__(None, None, None))
    os.write(writing, b".")
    assert os.waitpid(waiting, 0)[1] == 0


def dies():
    lock = store.lock("held")
    block_on(lock.__aenter__())
    if os.fork():
        os._exit(0)
    deadline = time.monotonic() + 10
    while asyncio.run(store.is_busy("held")):
        assert time.monotonic() < deadline, "the child keeps its dead parent's lock"
        time.sleep(0.02)


globals()[scenario]()
print("done")
