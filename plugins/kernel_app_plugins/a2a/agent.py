"""A remote agent's turn, as steps that a resumed run does not take twice."""

import asyncio
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat, PositiveInt

from kernel_app import Agent, AgentError, ConfigError, Run, needs_extra, tool
from kernel_app_plugins.a2a.conversation import last_briefing, news
from kernel_app_plugins.credentials import checked_headers, web_address

if TYPE_CHECKING:
    from kernel_app_plugins.a2a.peer import Peer


class A2AAgent(Agent):
    """The agent at `url`. It is sent what has been said since its last turn, and its answer is this agent's reply."""

    kind = "a2a"

    url: str = Field(repr=False)
    """The agent's address, or that of its card. Nothing is sent to any address but those below it."""
    token: str | None = Field(default=None, repr=False, exclude=True)
    """Sent as a bearer token."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    timeout: PositiveFloat = 600
    """The seconds that it may take to answer one message."""
    max_bytes: PositiveInt = 32_000_000
    """The most that one of its responses or streams may hold."""

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if self.sub_agents:
            raise ConfigError("an a2a agent has no members")
        self._peer()  # A missing extra or a mistake in a setting is to show now.

    @property
    def writes_freely(self) -> bool:
        return False

    async def speak(self, run: Run) -> None:
        async with self._peer() as peer:
            await _Turn(run, peer, self.name).take()

    def _peer(self) -> "Peer":
        with needs_extra("a2a", "an a2a agent"):
            import a2a  # noqa: F401

            from kernel_app_plugins.a2a.peer import Peer
        headers = checked_headers(self.headers | ({"Authorization": f"Bearer {self.token}"} if self.token else {}))
        return Peer(self.name, web_address(self.url, "url"), headers, self.timeout, self.max_bytes)


class _Turn:
    def __init__(self, run: Run, peer: "Peer", name: str) -> None:
        self._run, self._peer, self._name = run, peer, name
        self._before = last_briefing(run, name)
        self._news, self._now = news(run, name, self._before)
        self._said: dict[str, str] = {}
        """What has been passed on of each artifact, since a task that goes on still holds those."""
        self._asked = ""
        """The id of the remote message that the user is asked to answer."""

    async def take(self) -> None:
        run, answer = self._run, None
        while True:
            if not run.will_replay("send"):
                await self._peer.connect()  # Apart from the step, since a failure here has sent nothing.
            sent = await run.once(self.send, answer)
            self._now = replace(self._now, context=sent["context"] or self._now.context, task=sent["task"])
            await run.emit(replace(self._now))
            known = run.will_replay("follow")
            outcome = sent.get("outcome") or await run.once(self.follow)
            if outcome["state"] == "input-required":
                await self._pass_on(outcome["artifacts"])
                self._asked = outcome["remark_id"]
                question = outcome["remark"] or f"{self._name} needs more input to go on."
                answer = await run.ask_user(question, guarded=True)
            elif outcome["state"] == "completed":
                await run.emit(replace(self._now, task=""))
                return await self._pass_on(outcome["artifacts"], outcome["remark"], final=True)
            elif known:  # The run has failed for this before, and is now told to try again.
                answer = None
            else:
                why = f": {outcome['remark'][:500]}" if outcome["remark"] else ""
                raise AgentError(f'the task of "{self._name}" ended as {outcome["state"]}{why}', code="remote_failed")

    async def send(self, answer: str | None) -> dict[str, Any]:
        """Ends as soon as the task has an id. From then on, a resumed run asks after that task."""
        from kernel_app_plugins.a2a.parts import parts_of

        run, peer, context = self._run, self._peer, self._now.context
        if answer is not None:
            given = run.transcript.view(self._name)[-1]
            await peer.answer(await parts_of([replace(given, text=answer)], run), context, self._now.task, self._asked)
        else:
            if self._before.task:  # Its question was left, so this message must not be taken for the answer.
                await peer.cancel(self._before.task)
            await peer.send(await parts_of(self._news, run), context)
        sent = {"context": peer.task.context, "task": peer.task.id}
        return sent if peer.task.id else sent | {"outcome": await self._outcome()}

    @tool(idempotent=True)
    async def follow(self) -> dict[str, Any]:
        try:
            await self._peer.follow(self._now.task, self._run.progress)
        except asyncio.CancelledError:
            await self._peer.cancel(self._now.task)
            raise
        return await self._outcome()

    async def _outcome(self) -> dict[str, Any]:
        run, hide = self._run, self._peer.secrets.hide_keys
        return asdict(await self._peer.task.outcome(lambda text: run.guarded(hide(text)), run.attach))

    async def _pass_on(self, artifacts: list[tuple[str, str]], remark: str = "", *, final: bool = False) -> None:
        new = [text.removeprefix(self._said.get(id, "")) for id, text in artifacts]
        self._said.update(artifacts)
        text = "\n\n".join(filter(None, [*new, "" if remark in self._said.values() else remark]))
        if text or final:
            await self._run.say(text, guarded=True)
