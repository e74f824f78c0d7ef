"""A team as the one tool of an MCP server."""

import logging
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from itertools import count
from typing import Any

from mcp import McpError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel

from kernel_app import events as ev
from kernel_app.errors import ConfigError, SessionBusyError
from kernel_app.run.pause import Decision
from kernel_app.serve.outcomes import public_failure, public_mistake, waiting_calls
from kernel_app.serve.speakers import Speakers
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.store.sql import SqlStore
from kernel_app.team.team import Team

logger = logging.getLogger("kernel_app")

_OWNER = "mcp:"
_INPUT = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "The request, in plain words."},
        "session": {"type": "string", "description": "To go on with a conversation: the session of an earlier result."},
    },
    "required": ["message"],
    "additionalProperties": False,
}


class _Answer(BaseModel):
    text: str
    session: str
    reason: ev.Reason


class TeamTool:
    """`flags` are those that a `kernel-app sessions` command needs to reach the same store and model."""

    def __init__(self, team: Team, store: SqlStore, flags: Sequence[str] = ()) -> None:
        self._team, self._store, self._flags, self._speakers = team, store, flags, Speakers(team)
        self._name = re.sub(r"[^A-Za-z0-9_-]+", "_", team.name).strip("_")[:64] or "team"
        self.server: Server[Any, Any] = Server(team.name, version("kernel-app"))
        self.server.list_tools()(self._list)  # type: ignore[no-untyped-call]
        self.server.call_tool()(self._call)

    async def serve_stdio(self) -> None:
        async with stdio_server() as (read, write):
            with redirect_stdout(sys.stderr):  # A tool's `print` must not reach the protocol's stream.
                await self.server.run(read, write, self.server.create_initialization_options())

    async def _list(self) -> list[types.Tool]:
        about = self._team.description or f"Ask the team of agents named {self._team.name}."
        return [
            types.Tool(name=self._name, description=about, inputSchema=_INPUT, outputSchema=_Answer.model_json_schema())
        ]

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if name != self._name:
            return _failure(f'There is no tool "{name}". Call "{self._name}".')
        try:
            session = await self._session(arguments["message"], arguments.get("session"))
            result = await self._run(session, arguments["message"])
        except Exception as error:
            if isinstance(error, ConfigError | SessionBusyError) and error.result is None:
                return _failure(public_mistake(error))
            logger.error("a call failed: %s", error, exc_info=error)
            return _failure(public_failure(error))
        text = "\n\n".join(filter(None, [self._speakers.join(result), self._note(session, result)]))
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=it) for it in (text, f"session: {session.id}")],
            structuredContent=_Answer(text=text, session=session.id, reason=result.reason).model_dump(),
            isError=result.reason == "budget",
        )

    async def _session(self, message: str, id: str | None) -> Session:
        """A client reaches only the sessions that were begun over MCP, with this team."""
        team = self._team
        if not message.strip():
            raise ConfigError("the message is empty")
        if id:
            info = await self._store.info(id)
            if info is None or (info.owner, info.team) != (_OWNER, team.name):
                raise ConfigError(f'there is no session "{id}". Leave it out to start one.')
            return team.session(id, store=self._store)
        session = team.session(store=self._store)
        await self._store.create(session.id, team=team.name, source=team.source, owner=_OWNER)
        return session

    async def _run(self, session: Session, message: str) -> RunResult:
        context, steps = self.server.request_context, count(1)

        async def report(event: ev.Event) -> None:
            token = context.meta.progressToken if context.meta else None
            if token is not None and isinstance(event, ev.ModelCalled | ev.ToolCall):
                step = f"calls {event.function}" if isinstance(event, ev.ToolCall) else "asked the model"
                await context.session.send_progress_notification(token, next(steps), message=f"{event.agent} {step}")

        result = await session.run(message, on_event=report)
        while result.pending and (decisions := await self._ask_user(result.pending)):
            result = await session.resume(decisions, on_event=report)
        return result

    async def _ask_user(self, calls: Sequence[ev.ApprovalNeeded]) -> dict[str, Decision]:
        """Approval is the person's to give, so it is asked through the client and is no argument for its model."""
        client, decisions = self.server.request_context.session, dict[str, Decision]()
        offered = client.client_params.capabilities.elicitation if client.client_params else None
        for call in calls if offered and (offered.form or not offered.url) else ():
            field = {"type": "boolean", "title": f"Run {call.function}", "default": False}
            schema = {"type": "object", "properties": {"approve": field}, "required": ["approve"]}
            try:
                answer = await client.elicit(waiting_calls([call]), schema)
            except McpError:
                break
            if answer.action == "cancel":
                break
            decisions[call.id] = Decision(answer.action == "accept" and (answer.content or {}).get("approve") is True)
        return decisions if len(decisions) == len(calls) else {}

    def _note(self, session: Session, result: RunResult) -> str:
        if not result.pending:
            return f"[Stopped: {result.detail}.]" if result.reason == "budget" else ""
        command = shlex.join(["kernel-app", "sessions", "approve", session.id, *self._flags])
        return f"{waiting_calls(result.pending)}\n\nIt has not run. The user can allow it with `{command}` (or `deny`)."


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], isError=True)
