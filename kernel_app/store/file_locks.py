"""Locks between processes that the system frees when their holder dies.

Each is one byte of an empty file, so any number of them take one descriptor and leave nothing to clean up.
"""

import errno
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_LOOKS = 200
"""The milliseconds for which those who only look are waited out."""
_guard = threading.RLock()
# Closing any descriptor of a file drops all the process's locks on it, so the holders share one.
_open: dict[str, tuple[int, set[str]]] = {}


@contextmanager
def try_lock(path: str, name: str, *, to_look: bool = False) -> Iterator[bool]:
    """Give False if another process holds `name`. Within a process, the callers must take turns.

    One who takes it only `to_look` shares it, and so is not mistaken for a holder.
    """
    offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
    process = os.getpid()
    with _guard:
        if path not in _open:
            _open[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), set()
        descriptor, users = _open[path]
        users.add(name)
    taken = False
    try:
        yield (taken := _set(descriptor, offset, "shared") if to_look else _take(descriptor, offset))
    finally:
        if os.getpid() == process:  # A forked child inherits no lock.
            with _guard:
                users.remove(name)
                try:
                    if taken:
                        _set(descriptor, offset, "free")
                finally:
                    if not users:
                        os.close(_open.pop(path)[0])


def _take(descriptor: int, offset: int) -> bool:
    for _ in range(_LOOKS):
        if _set(descriptor, offset, "held"):
            return True
        if not _set(descriptor, offset, "shared"):
            break
        _set(descriptor, offset, "free")
        time.sleep(0.001)
    return False


def _set(descriptor: int, offset: int, state: Literal["held", "shared", "free"]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            with _guard:
                os.lseek(descriptor, offset, os.SEEK_SET)
                msvcrt.locking(descriptor, msvcrt.LK_UNLCK if state == "free" else msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            kind = fcntl.LOCK_EX if state == "held" else fcntl.LOCK_SH
            fcntl.lockf(descriptor, fcntl.LOCK_UN if state == "free" else kind | fcntl.LOCK_NB, 1, offset)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EAGAIN):
            raise
        return False
    return True


def _close_inherited() -> None:
    """Locks belong to a process, so this leaves the parent's as they are."""
    while _open:
        os.close(_open.popitem()[1][0])
    _guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_close_inherited)
