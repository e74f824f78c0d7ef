"""A team as the one tool of an MCP server."""

import logging
import re
import shlex
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from itertools import count
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field

from kernel_app import events as ev
from kernel_app.errors import ConfigError, ResumeError, SessionBusyError
from kernel_app.run.pause import Decision
from kernel_app.run.scope import OnEvent
from kernel_app.serve.caller import MCP_OWNER, Caller
from kernel_app.serve.forks import last_seq, owned_fork, removed_if_unused
from kernel_app.serve.inputs import checked_state, inputs_of
from kernel_app.serve.mcp.elicitation import Person
from kernel_app.serve.mcp.files import file_blocks
from kernel_app.serve.outcomes import (
    dropped_calls,
    log_retry,
    paragraphs,
    public_failure,
    public_mistake,
    stopped,
    waiting_calls,
    waiting_questions,
)
from kernel_app.serve.speakers import Speakers
from kernel_app.session.result import RunResult
from kernel_app.session.session import Session
from kernel_app.store.sql import SqlStore
from kernel_app.team.team import Team

logger = logging.getLogger("kernel_app")

Work: TypeAlias = Callable[..., Awaitable[RunResult]]
"""A run of a session, still to be given its `on_event`."""

_TRIES = 3
"""How often one tool call puts the same thing to the person, since a client may answer by rote."""
_INPUT = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "The request in plain words, or the answer to a question."},
        "session": {"type": "string", "description": "To go on with a conversation: the session of an earlier result."},
        "question": {"type": "string", "description": "The id of the question to answer, if several wait."},
        "dismiss": {"type": "boolean", "description": "True if a question waits, but the message is a new request."},
        "fork_before": {
            "type": "string",
            "description": "The run of an earlier result: this message replaces that run's, in a new session.",
        },
    },
    "required": ["message"],
    "additionalProperties": False,
}


class _Question(BaseModel):
    id: str
    agent: str
    prompt: str


class _Answer(BaseModel):
    text: str
    session: str
    run: str
    reason: ev.Reason
    questions: list[_Question] = Field(description="The next message in this session answers the first of them.")
    dropped: list[str] = Field(description="The functions that waited for approval when the message came.")
    files: list[str] = Field(description="The names of the files that were made. They follow the text.")
    exhausted: list[str] = Field(description="The loops that gave up at their limit.")


class TeamTool:
    """`flags` are those that a `kernel-app sessions` command needs to reach the same store and model."""

    def __init__(self, team: Team, store: SqlStore, flags: Sequence[str] = ()) -> None:
        self._team, self._store, self._flags, self._speakers = team, store, flags, Speakers(team)
        self._name = re.sub(r"[^A-Za-z0-9_-]+", "_", team.name).strip("_")[:64] or "team"
        self.server: Server[Any, Any] = Server(team.name, version("kernel-app"))
        self.server.list_tools()(self._list)  # type: ignore[no-untyped-call]
        self.server.call_tool(validate_input=False)(self._call)  # The SDK would check the schema itself each time.

    async def serve_stdio(self) -> None:
        async with stdio_server() as (read, write):
            with redirect_stdout(sys.stderr):  # A tool's `print` must not reach the protocol's stream.
                await self.server.run(read, write, self.server.create_initialization_options())

    async def _list(self) -> list[types.Tool]:
        about = self._team.description or f"Ask the team of agents named {self._team.name}."
        output = _Answer.model_json_schema()
        return [types.Tool(name=self._name, description=about, inputSchema=self._input_schema(), outputSchema=output)]

    def _input_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = _INPUT
        if inputs := inputs_of(self._team):
            state = {"type": "object", "description": f"Values for the team's inputs: {', '.join(inputs)}."}
            schema = schema | {"properties": schema["properties"] | {"state": state}}
        return schema

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if name != self._name:
            return _failure(f'There is no tool "{name}". Call "{self._name}".')
        if mistake := best_match(Draft202012Validator(self._input_schema()).iter_errors(arguments)):
            return _failure(f"Input validation error: {mistake.message}")
        try:
            state = checked_state(self._team, arguments.get("state"))
            session = await self._session(arguments)
            made = session.id != arguments.get("session")
            async with removed_if_unused(session.id, self._store, made=made, after=last_seq(session)):
                result = await self._run(session, arguments["message"], arguments.get("question"), state)
        except Exception as error:
            if isinstance(error, ConfigError | ResumeError | SessionBusyError) and error.result is None:
                return _failure(public_mistake(error))
            logger.error("a call failed: %s", error, exc_info=error)
            return _failure(public_failure(error))
        return await self._answer(session, result)

    async def _session(self, arguments: dict[str, Any]) -> Session:
        """A client reaches only its caller's sessions with this team."""
        team, id, caller = self._team, arguments.get("session"), self._caller
        opened = partial(team.session, store=self._store, values=caller.values, user=caller.user)
        options = [name for name in ("question", "dismiss", "fork_before") if arguments.get(name)]
        if not arguments["message"].strip():
            raise ConfigError("the message is empty")
        if len(options) > bool(id):
            raise ConfigError("give at most one of question, dismiss and fork_before, and a session with it")
        if "question" in options and arguments.get("state"):
            raise ConfigError("state cannot be given together with question")
        if not id:
            session = opened()
            await self._store.create(session.id, team=team.name, source=team.source, owner=caller.id)
            return session
        info = await self._store.info(id)
        if info is None or (info.owner, info.team) != (caller.id, team.name):
            raise ConfigError(f'there is no session "{id}". Leave it out to start one.')
        session = opened(id)
        if "dismiss" in options:
            await session.dismiss()
        elif "fork_before" in options:
            await session.refresh()
            return await owned_fork(session, arguments["fork_before"], self._store, caller.id)
        return session

    async def _run(self, session: Session, message: str, question: str | None, state: Mapping[str, Any]) -> RunResult:
        context, steps = self.server.request_context, count(1)
        token = context.meta.progressToken if context.meta else None

        async def report(event: ev.Event) -> None:
            if token is not None and (step := _step(event)):
                await context.session.send_progress_notification(token, next(steps), message=step)

        send = partial(session.answer, question) if question else partial(session.run, state=state)
        result = await self._play(session, partial(send, message, by=self._caller.id), report)
        return await self._attend(session, result, report)

    async def _attend(self, session: Session, result: RunResult, report: OnEvent) -> RunResult:
        """Put what waits to the person, one thing at a time, until nothing does or they leave it."""
        person, tries, problem = self._person(), Counter[str](), ""
        while result.questions or result.pending:
            waiting = result.questions[0] if result.questions else result.pending[0]
            tries[waiting.id] += 1
            if tries[waiting.id] > _TRIES:
                break
            if isinstance(waiting, ev.InputNeeded):
                if (answer := await person.answer(waiting)) is False:
                    await session.dismiss()
                if not isinstance(answer, str):
                    break
                if answer.strip():
                    work = partial(session.answer, waiting.id, answer, by=person.name)
                    result = await self._play(session, work, report)
                continue
            try:
                if (decision := await self._decide(person, waiting, problem)) is None:
                    break
                result, problem = await self._play(session, partial(session.resume, {waiting.id: decision}), report), ""
            except ConfigError as error:
                if error.code != "invalid_arguments":
                    raise
                problem = public_mistake(error)
        return result

    async def _answer(self, session: Session, result: RunResult) -> types.CallToolResult:
        declined = bool(result.questions) and not session.questions
        text = paragraphs(
            dropped_calls(result.events),
            self._speakers.join(result),
            stopped(result),
            f"[The user declined to answer: {result.text}]" if declined else "",
            await self._waiting(session),
        )
        answer = _Answer(
            text=text,
            session=session.id,
            run=result.run_id,
            reason="cancelled" if declined else result.reason,
            questions=[_Question.model_validate(it, from_attributes=True) for it in session.questions],
            dropped=[call.function for call in result.dropped],
            files=[it.name for it in result.files],
            exhausted=result.exhausted,
        )
        gave_up = [f"{name} gave up at its limit, so the work may be unfinished." for name in result.exhausted]
        texts = [text, f"session: {session.id}", f"run: {result.run_id}", *gave_up]
        return types.CallToolResult(
            content=[
                *(types.TextContent(type="text", text=it) for it in texts),
                *file_blocks(result.files, session.id, self._how_to_fetch(session)),
            ],
            structuredContent=answer.model_dump(),
            isError=result.reason in ("budget", "cancelled"),
        )

    async def _waiting(self, session: Session) -> str:
        notes = []
        if questions := session.questions:
            ids = f" To answer one that is not the first, give its id: {', '.join(it.id for it in questions)}."
            how = "Ask the user, and send the answer as the next message in this session."
            notes += [waiting_questions(questions), how + ids * (len(questions) > 1)]
        if session.pending:
            how = f"It has not run. {await self._how_to_approve(session)} A new request drops it."
            notes += [waiting_calls(session.pending), how]
        return paragraphs(*notes)

    # The rest is what differs when the tool is served over HTTP.

    @property
    def _caller(self) -> Caller:
        return Caller(MCP_OWNER)

    def _person(self) -> Person:
        return Person(self.server.request_context.session, self.server.request_context.request_id)

    async def _play(self, session: Session, work: Work, report: OnEvent) -> RunResult:
        async def hear(event: ev.AnyEvent) -> None:
            if isinstance(event, ev.Retried):
                log_retry(event)
            await report(event)

        return await work(on_event=hear)

    async def _decide(self, person: Person, call: ev.ApprovalNeeded, problem: str) -> Decision | None:
        return await person.decide(call, problem)

    def _how_to_fetch(self, session: Session) -> str:
        return f"`{shlex.join(['kernel-app', 'sessions', 'files', session.id, '--save', 'DIR'])}` saves it."

    async def _how_to_approve(self, session: Session) -> str:
        command = shlex.join(["kernel-app", "sessions", "approve", session.id, *self._flags])
        return f"The user can allow it with `{command}` (or `deny`)."


def _step(event: ev.Event) -> str:
    match event:
        case ev.ModelCalled():
            return f"{event.agent} asked the model"
        case ev.ToolCall():
            return f"{event.agent} calls {event.function}"
        case ev.Progress():
            return f"{event.agent}: {event.text}" + ("" if event.fraction is None else f" ({event.fraction:.0%})")
        case ev.Retried():
            return f"{event.agent} tries again. {public_failure(event)}"
    return ""


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], isError=True)
