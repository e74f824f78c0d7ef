"""The start of each prompt, kept on disk as the model read it, so that the next process need not read it again."""

import asyncio
import hashlib
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import httpx

from kernel_app import Message, ModelRequest
from kernel_app_plugins.local.server import Listening

MAX_BYTES = 1_000_000_000
_REST = "\ue000"
"""Stands where the conversation would begin."""


def fixed_part(request: ModelRequest) -> ModelRequest | None:
    """The request cut down to its functions and what the team's author wrote, if that is how its prompt starts."""
    head = list(takewhile(lambda it: it.text in request.fixed and not it.calls, request.messages[:-1]))
    if not (head or request.tools) or any(it.role == "system" for it in request.messages[len(head) :]):
        return None
    return replace(request, messages=[*head, Message("user", _REST)])


class SavedPrefixes:
    """The server has one slot. Saving writes whatever is in it, so no request may be sent while a prefix is there."""

    def __init__(self, listening: Listening, key: str) -> None:
        self._listening, self._key = listening, key
        self._loaded: set[str] = set()
        self._guard, self._last = threading.Lock(), Future[None]()
        self._last.set_result(None)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Callable[[], None]]:
        """Have the server to oneself, from any event loop, until the block ends or the given function is called."""
        mine = Future[None]()
        mine.set_running_or_notify_cancel()  # A waiter that is cancelled then cannot cancel it.
        with self._guard:
            ahead, self._last = self._last, mine

        def pass_on(_: object) -> None:
            with suppress(InvalidStateError):  # It was released before.
                mine.set_result(None)

        def release() -> None:
            ahead.add_done_callback(pass_on)

        try:
            await asyncio.wrap_future(ahead)
            yield release
        finally:
            release()

    async def load(self, fixed: ModelRequest) -> None:
        """Put a prefix in the server's memory, from its file or else by reading and saving it. It takes a `turn`."""
        body = _body(fixed)
        name = hashlib.sha256(repr((self._listening.model_id, body)).encode()).hexdigest()
        if name in self._loaded or not self._listening.prefix_folder:
            return
        file, headers = Path(self._listening.prefix_folder, name), {"Authorization": f"Bearer {self._key}"}
        options: dict[str, Any] = {"headers": headers, "timeout": None, "trust_env": False, "verify": False}
        # A failure only costs time. If the server is at fault, the request itself reports that.
        with suppress(httpx.HTTPError, OSError):
            async with httpx.AsyncClient(base_url=self._listening.url, **options) as server:
                if not (file.exists() and await _restore(server, file)):
                    await _save(server, file, body)
        self._loaded.add(name)


def _body(request: ModelRequest) -> dict[str, Any]:
    system = "\n\n".join(it.text for it in request.messages if it.role == "system")
    messages = [{"role": it.role, "content": it.text} for it in request.messages if it.role != "system"]
    functions = [{"name": it.name, "description": it.description, "parameters": it.parameters} for it in request.tools]
    return {
        "messages": [{"role": "system", "content": system}, *messages] if system else messages,
        "tools": [{"type": "function", "function": it} for it in functions],
        "chat_template_kwargs": request.settings.get("chat_template_kwargs", {}),
    }


async def _restore(server: httpx.AsyncClient, file: Path) -> bool:
    # Any new prompt makes the server put the slot's present one aside, which restoring would overwrite.
    await _read(server, ".")
    file.touch()
    return (await server.post("/slots/0?action=restore", json={"filename": file.name})).is_success


async def _save(server: httpx.AsyncClient, file: Path, body: dict[str, Any]) -> None:
    prompt = (await server.post("/apply-template", json=body)).raise_for_status().json()["prompt"]
    await _read(server, prompt.partition(_REST)[0])
    partial = file.with_suffix(f".{secrets.token_hex(4)}")
    try:
        (await server.post("/slots/0?action=save", json={"filename": partial.name})).raise_for_status()
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    room = MAX_BYTES
    for saved in sorted(file.parent.iterdir(), key=lambda it: it.stat().st_mtime_ns, reverse=True):
        if (room := room - saved.stat().st_size) < 0:
            saved.unlink()


async def _read(server: httpx.AsyncClient, prompt: str) -> None:
    (await server.post("/completion", json={"prompt": prompt, "n_predict": 0})).raise_for_status()
