"""Keeping several worker processes running.

uvicorn's own supervisor cannot run a subclass of its server, which is what ends our streams at shutdown.
"""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeAlias

from kernel_app.errors import KernelAppError

logger = logging.getLogger("kernel_app")

Work: TypeAlias = Callable[[Path, Callable[[], None]], None]
"""Serves until SIGTERM. It is given the workers' folder, and what to call once it serves. It must be picklable."""

_RESTART_SECONDS = 1
_STOP_SECONDS = 30


def supervise(work: Work, count: int, on_ready: Callable[[], None]) -> None:
    """Run `count` workers until SIGINT or SIGTERM. One that ends is replaced, unless it fails at the first start."""
    workers: list[BaseProcess] = []
    with _shared_folder() as folder, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            for ready in [_start(work, folder, workers) for _ in range(count)]:
                with ready:
                    ready.recv()
            on_ready()
            _keep_running(work, folder, workers)
        except EOFError:
            raise KernelAppError("a worker could not start") from None
        finally:
            _stop(workers)


def _keep_running(work: Work, folder: Path, workers: list[BaseProcess]) -> None:
    while True:
        ended = wait([it.sentinel for it in workers])
        lost = [it for it in workers if it.sentinel in ended]
        for worker in lost:
            worker.join()
            workers.remove(worker)
            shutil.rmtree(folder / str(worker.pid), ignore_errors=True)
        time.sleep(_RESTART_SECONDS)
        for worker in lost:
            logger.warning("worker %s ended with code %s, so another is started", worker.pid, worker.exitcode)
            _start(work, folder, workers).close()


def _start(work: Work, folder: Path, workers: list[BaseProcess]) -> Connection:
    context = multiprocessing.get_context("spawn")
    ready, tell = context.Pipe(duplex=False)
    with tell:
        (worker := context.Process(target=_work, args=(work, folder, tell))).start()
    workers.append(worker)
    return ready


def _stop(workers: list[BaseProcess]) -> None:
    """A second signal does not wait for them."""
    deadline = time.monotonic() + _STOP_SECONDS
    try:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()


def _work(work: Work, folder: Path, tell: Connection) -> None:
    def ready() -> None:
        with suppress(BrokenPipeError), tell:
            tell.send(None)

    def stop_if_orphaned() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which passes it on.
    threading.Thread(target=stop_if_orphaned, daemon=True).start()
    work(folder, ready)


@contextmanager
def _shared_folder() -> Iterator[Path]:
    import fcntl

    with tempfile.TemporaryDirectory(prefix="kernel-app-") as folder:
        held = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(held, fcntl.LOCK_SH)  # systemd clears old temporary files, but none in a locked folder.
            yield Path(folder)
        finally:
            os.close(held)
