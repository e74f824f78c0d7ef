"""What the workers of one server know of each other, beyond the store.

They share a folder that only their user can open. In it each has a folder with a socket for requests, a socket on
which it is told of a new turn, and an empty file for each session that it is running.
"""

import asyncio
import hashlib
import os
import random
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from kernel_app.errors import ConfigError
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.streams import while_connected

_OF_ONE_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length", "expect", "upgrade", "date")
_SCHEME = "kernel-app-scheme"


@dataclass(frozen=True, slots=True)
class Sibling:
    """Another worker. A request is passed on with its caller's headers, so it meets the same checks there."""

    folder: Path

    @asynccontextmanager
    async def ask(self, request: Request, body: bytes, query: str) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = [it for it in request.headers.items() if it[0] not in (*_OF_ONE_HOP, _SCHEME, "last-event-id")]
        url = URL(f"http://worker{request.scope['raw_path'].decode()}?{query}", encoded=True)
        connector, no_limit = aiohttp.UnixConnector(str(self.folder / "http")), aiohttp.ClientTimeout()
        async with (
            aiohttp.ClientSession(connector=connector, timeout=no_limit, headers={_SCHEME: request.url.scheme}) as http,
            http.request(request.method, url, headers=headers, data=body or None, allow_redirects=False) as response,
        ):
            yield response

    async def answer(self, request: Request) -> Response:
        """Its answer to the request, passed on as it comes."""
        return _Relayed(self, request, await request.body())


class _Relayed(Response):
    def __init__(self, sibling: Sibling, request: Request, body: bytes) -> None:
        super().__init__()
        self._ask = partial(sibling.ask, request, body, request.url.query)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._relay(send))

    async def _relay(self, send: Send) -> None:
        try:
            async with self._ask() as response:
                headers = [(name.lower(), value) for name, value in response.raw_headers]
                headers = [it for it in headers if it[0].decode() not in _OF_ONE_HOP]
                await send({"type": "http.response.start", "status": response.status, "headers": headers})
                async for data in response.content.iter_any():
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                await send({"type": "http.response.body", "body": b""})
        except aiohttp.ClientError:  # If the answer has begun, its connection is dropped.
            raise Refusal(503, "worker_lost", "The worker that had this has ended. Try again.") from None


def is_relayed(scope: Scope) -> bool:
    """True if a sibling has passed the request on. It is then never passed on again."""
    return "kernel_app.relayed" in scope


class Siblings:
    """This worker's part of the shared folder. The supervisor removes it when the worker has ended."""

    def __init__(self, folder: Path) -> None:
        self.name = str(os.getpid())
        self._folder, self._own = folder, folder / self.name
        self._own.mkdir()
        self._slots, self._held = os.open(folder / "slots", os.O_RDWR | os.O_CREAT), set[int]()
        self.socket, self._news = self._bound("http", socket.SOCK_STREAM), self._bound("news", socket.SOCK_DGRAM)

    def listen(self, on_turn: Callable[[str], None]) -> None:
        """`on_turn` is given the id of each session in which a sibling begins a turn."""
        asyncio.get_running_loop().add_reader(self._news, lambda: on_turn(self._news.recv(4096).decode()))

    def mark(self, scope: Scope) -> None:
        """If the request came from a sibling, note that, and restore the scheme that its caller used."""
        if scope.get("server") == (str(self._own / "http"), None):
            scope["kernel_app.relayed"], scope["scheme"] = True, Request(scope).headers.get(_SCHEME, "http")

    def named(self, name: str) -> Sibling | None:
        return next((Sibling(it) for it in self._others() if it.name == name), None)

    def running(self, session: str) -> Sibling | None:
        name = _file_name(session)
        return next((Sibling(it) for it in self._others() if (it / name).exists()), None)

    def announce(self, session: str) -> None:
        (self._own / _file_name(session)).touch()
        for other in self._others():
            with suppress(OSError):  # It is starting or busy. Its followers also poll.
                self._news.sendto(session.encode(), str(other / "news"))

    def withdraw(self, session: str) -> None:
        (self._own / _file_name(session)).unlink(missing_ok=True)

    @contextmanager
    def slot(self, count: int) -> Iterator[bool]:
        """Hold one of `count` places that all share, if any is free. Each is a lock, which ends with its process."""
        import fcntl

        start = random.randrange(count)
        for number in (it % count for it in range(start, start + count) if it % count not in self._held):
            try:
                fcntl.lockf(self._slots, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
            except (BlockingIOError, PermissionError):
                continue
            self._held.add(number)
            try:
                yield True
            finally:
                self._held.remove(number)
                fcntl.lockf(self._slots, fcntl.LOCK_UN, 1, number)
            return
        yield False

    def _others(self) -> list[Path]:
        return [it for it in self._folder.iterdir() if it.name.isdecimal() and it.name != self.name]

    def _bound(self, name: str, kind: int) -> socket.socket:
        made = socket.socket(socket.AF_UNIX, kind)
        made.setblocking(False)
        try:
            made.bind(str(self._own / name))
        except OSError as error:
            raise ConfigError(f"workers cannot make a socket in {self._folder}: {error}. Set TMPDIR.") from error
        return made


def _file_name(session: str) -> str:
    return hashlib.sha256(session.encode()).hexdigest()
