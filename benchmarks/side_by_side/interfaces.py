"""One conversation with a team, through each of the interfaces that `width.py` measures."""

import asyncio
import base64
import json
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import aiohttp

from kernel_app import File, Message, Session, Team, to_content
from side_by_side.rig import check
from side_by_side.wide_teams import Load

COMMAND = [sys.executable, "-m", "kernel_app"]
USER = "ann"
Files = Mapping[str, str]


@dataclass
class Rig:
    load: Load
    team: Team
    store: str
    http: aiohttp.ClientSession
    mcp_headers: dict[str, str] = field(default_factory=dict)


class Talk:
    """`open` is not timed. `say`, `approve` and `fork` are, and the first two give the last reply."""

    lacks: ClassVar[Sequence[str]] = ("approves", "forks")
    """The fields of a `Load` that this interface has no way to do."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.load, self.name, self.id = rig, rig.load, rig.team.name, uuid.uuid4().hex

    async def open(self) -> None:
        for _ in range(self.load.earlier):
            await self.say(self.load.request, {})

    async def say(self, text: str, files: Files) -> str:
        raise NotImplementedError

    async def approve(self) -> str:
        raise NotImplementedError

    async def fork(self) -> None:
        raise NotImplementedError

    async def _fill(self, session: Session) -> None:
        """The turn that brings the history in is its last four messages."""
        if self.load.history:
            await session.run([*map(to_content, _history(self.load.history - 4)), self.load.request])

    async def _post(self, path: str, body: object, headers: Mapping[str, str] | None = None) -> Any:
        async with self.rig.http.post(path, json=body, headers=headers) as response:
            text = await response.text()
            check((path, response.ok or text), (path, True))
        streamed = [line[5:] for line in text.splitlines() if line.startswith("data:")]
        return json.loads(streamed[-1] if streamed else text or "null")


class Python(Talk):
    lacks = ()

    async def open(self) -> None:
        self._session = self.rig.team.session(user=USER)
        await self._fill(self._session)
        await super().open()

    async def say(self, text: str, files: Files) -> str:
        return (await self._session.run(text, files=[File(*it) for it in files.items()])).text

    async def approve(self) -> str:
        return (await self._session.approve()).text

    async def fork(self) -> None:
        self._session = await self._session.fork()


class Command(Talk):
    lacks = ("guarded",)

    async def open(self) -> None:
        await self._fill(session := self.rig.team.session(self.id, store=self.rig.store, user=USER))
        for _ in range(self.load.earlier):
            await session.run(self.load.request)

    async def say(self, text: str, files: Files) -> str:
        source = self.rig.team.source
        attached = [f"--attach={Path(source).with_name(name)}" for name in files]
        return await self._reply("run", source, text, "--session", self.id, "--user", USER, *attached)

    async def approve(self) -> str:
        return await self._reply("sessions", "approve", self.id)

    async def fork(self) -> None:
        self.id = (await output("sessions", "fork", self.id, "--store", self.rig.store)).strip()

    async def _reply(self, *words: str) -> str:
        events = map(json.loads, (await output(*words, "--json", "--store", self.rig.store)).splitlines())
        return "".join([it["text"] for it in events if it["type"] == "message"][-1:])


class SessionsApi(Talk):
    lacks: ClassVar[Sequence[str]] = ()

    async def open(self) -> None:
        self.id = (await self._post("/v1/sessions", {"team": self.name}))["id"]
        await self._fill(self.rig.team.session(self.id, store=self.rig.store))
        await super().open()

    async def say(self, text: str, files: Files) -> str:
        attached = [{"name": name, "data": _base64(data)} for name, data in files.items()]
        return await self._reply("messages", {"text": text, "files": attached})

    async def approve(self) -> str:
        return [await self._reply("approve", {"call": it["id"]}) for it in self._view["pending"]][-1]

    async def fork(self) -> None:
        self.id = (await self._post(f"/v1/sessions/{self.id}/fork", {}))["id"]

    async def _reply(self, action: str, body: object) -> str:
        self._view = await self._post(f"/v1/sessions/{self.id}/{action}?wait=true", body)
        return str(self._view["messages"][-1]["text"])


class Completions(Talk):
    async def open(self) -> None:
        self._messages: list[Any] = [{"role": it.role, "content": it.text} for it in _history(self.load.history)]
        await super().open()

    async def say(self, text: str, files: Files) -> str:
        parts = [{"type": "file", "file": _inline(*it)} for it in files.items()]
        self._messages.append({"role": "user", "content": [{"type": "text", "text": text}, *parts]})
        answer = await self._post("/v1/chat/completions", {"model": self.name, "messages": self._messages})
        self._messages.append({"role": "assistant", "content": (said := answer["choices"][0]["message"]["content"])})
        return str(said)


class Responses(Talk):
    async def open(self) -> None:
        self._unsent = [{"role": it.role, "content": it.text} for it in _history(self.load.history)]
        self._previous = None
        await super().open()

    async def say(self, text: str, files: Files) -> str:
        parts = [
            {"type": "input_text", "text": text},
            *({"type": "input_file", **_inline(*it)} for it in files.items()),
        ]
        said = [*self._unsent, {"role": "user", "content": parts}]
        answer = await self._post(
            "/v1/responses", {"model": self.name, "input": said, "previous_response_id": self._previous}
        )
        self._unsent, self._previous = [], answer["id"]
        return str(answer["output"][-1]["content"][0]["text"])


class Mcp(SessionsApi):
    """All the conversations with a team share one connection."""

    lacks = (*Talk.lacks, "files")

    async def open(self) -> None:
        if not (headers := self.rig.mcp_headers):
            headers["Accept"] = "application/json, text/event-stream"
            about = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "w", "version": "1"}}
            async with self.rig.http.post(f"/mcp/{self.name}", json=_rpc("initialize", about), headers=headers) as it:
                headers["Mcp-Session-Id"] = it.headers["Mcp-Session-Id"]
                await it.read()
            await self._post(f"/mcp/{self.name}", {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers)
        await super().open()

    async def say(self, text: str, files: Files) -> str:
        asked = _rpc("tools/call", {"name": self.name, "arguments": {"message": text, "session": self.id}})
        return str((await self._post(f"/mcp/{self.name}", asked, self.rig.mcp_headers))["result"]["content"][0]["text"])


class A2a(SessionsApi):
    lacks = ("forks",)

    async def say(self, text: str, files: Files) -> str:
        parts = [{"text": text}, *({"filename": name, "raw": _base64(data)} for name, data in files.items())]
        return await self._send(parts)

    async def approve(self) -> str:
        calls = [it["call"] for it in self._task["status"]["message"]["parts"][-1]["data"]["calls"]]
        return [await self._send([{"text": f"approve {it}"}], taskId=self._task["id"]) for it in calls][-1]

    async def _send(self, parts: Sequence[object], **more: str) -> str:
        message = {"messageId": uuid.uuid4().hex, "contextId": self.id, "role": "ROLE_USER", "parts": parts, **more}
        answer = await self._post(
            f"/a2a/{self.name}", _rpc("SendMessage", {"message": message}), {"A2A-Version": "1.0"}
        )
        check(answer.get("error"), None)
        self._task = answer["result"]["task"]
        return "".join(it["parts"][0]["text"] for it in self._task.get("artifacts", [])[-1:])


INTERFACES = {
    "Python": Python,
    "Command": Command,
    "Sessions API": SessionsApi,
    "Completions": Completions,
    "Responses": Responses,
    "MCP": Mcp,
    "A2A": A2a,
}


async def output(*words: str) -> str:
    """What the command prints. It exits with 3 when the run waits for a person."""
    done = await asyncio.to_thread(subprocess.run, [*COMMAND, *words], capture_output=True, text=True)
    check(done.returncode in (0, 3) or done.stderr, True)
    return done.stdout


def _history(size: int) -> list[Message]:
    return [
        Message("assistant", f"Answer {n}.", "Root") if n % 2 else Message("user", f"Ask {n}.") for n in range(size)
    ]


def _rpc(method: str, params: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _inline(name: str, text: str) -> dict[str, str]:
    return {"filename": name, "file_data": f"data:text/plain;base64,{_base64(text)}"}
