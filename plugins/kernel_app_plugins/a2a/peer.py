"""One turn's connection to a remote agent, on a2a-sdk's client."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self, cast

import httpx
from a2a import types as a2a
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.errors import A2AError, InternalError
from yarl import URL

from kernel_app import AgentError, Secrets
from kernel_app_plugins.a2a.address import BINDINGS, TooLargeError, card_and_base, http_client, pin
from kernel_app_plugins.a2a.parts import RemoteTask, read

CARD_SECONDS, CANCEL_SECONDS = 30, 3
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 2.0


class Peer:
    def __init__(self, name: str, url: URL, headers: Mapping[str, str], timeout: float, max_bytes: int) -> None:
        self._name, self._url, self._headers, self._timeout, self._max_bytes = name, url, headers, timeout, max_bytes
        self.secrets = Secrets(headers, url=str(url))
        self.task = RemoteTask()
        self._client: Client | None = None
        self._streams = False
        self._updates: AsyncGenerator[a2a.StreamResponse, None] | None = None
        self._deadline: float | None = None
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._closing.enter_context(self.secrets.hidden_in_logs("a2a", "httpx", "httpcore"))
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._closing.aclose()

    async def connect(self) -> Client:
        if self._client is None:
            async with self._reworded("cannot be reached", self._in(min(self._timeout, CARD_SECONDS))):
                http = await self._closing.enter_async_context(http_client(self._headers, self._max_bytes))
                address, base = card_and_base(self._url)
                card = parse_agent_card((await http.get(str(address))).raise_for_status().json())
                pin(card, base)
                config = ClientConfig(httpx_client=http, supported_protocol_bindings=BINDINGS)
                self._client, self._streams = ClientFactory(config).create(card), card.capabilities.streaming
        return self._client

    async def send(self, parts: list[a2a.Part], context: str, task: str = "") -> None:
        """Returns at the first word of the task. A failure that may have left it running is `outcome_unknown`."""
        client, role = await self.connect(), a2a.Role.ROLE_USER
        message = a2a.Message(message_id=uuid.uuid4().hex, role=role, parts=parts, context_id=context, task_id=task)
        request = a2a.SendMessageRequest(message=message)
        request.configuration.return_immediately = not (self._streams or task)
        self.task, self._deadline = RemoteTask(task), self._in(self._timeout)
        self._updates = cast(AsyncGenerator[a2a.StreamResponse, None], client.send_message(request))
        self._closing.push_async_callback(self._updates.aclose)
        async with self._reworded("did not take the message", self._deadline, sending=True):
            self.task.hear(first := await anext(self._updates))
            if not self.task.id and self.task.is_busy:
                raise ValueError("its answer is neither a task nor a message")
        if task and self._streams and first.HasField("task") and self.task.is_waiting:
            self.task.status = a2a.TaskStatus()  # A stream may open with the task as it was before the answer.

    async def answer(self, parts: list[a2a.Part], context: str, task: str, asked: str) -> None:
        """Unless the task has gone on from what it `asked`, as when somebody else has approved its call."""
        async with self._reworded("cannot be reached", self._in(self._timeout)):
            await self._get(task)
        if self.task.is_waiting and self.task.remark_id == asked:
            await self.send(parts, context, task)

    async def follow(self, task: str, on_progress: Callable[[str], Awaitable[None]]) -> None:
        """Until the task stops: by its stream while that lasts, and then by asking."""
        await self.connect()
        deadline, pause = self._deadline or self._in(self._timeout), _FIRST_POLL_SECONDS
        try:
            async with self._reworded("did not finish its task", deadline):
                with suppress(A2AClientError, StopAsyncIteration):
                    while self._updates and self.task.is_busy:
                        self.task.hear(update := await anext(self._updates))
                        for note in read(update.status_update.status.message.parts) if self.task.is_busy else ():
                            await on_progress(self.secrets.hide_keys(str(note)))
                while self.task.is_busy:
                    await self._get(task)
                    await asyncio.sleep(pause if self.task.is_busy else 0)
                    pause = min(pause * 2, _LAST_POLL_SECONDS)
        except AgentError:
            if self._in(0) >= deadline:
                await self.cancel(task)
            raise
        finally:
            self._updates = self._deadline = None

    async def cancel(self, task: str) -> None:
        """As far as it can be done at once."""
        with suppress(Exception):
            async with asyncio.timeout(CANCEL_SECONDS):
                await (await self.connect()).cancel_task(a2a.CancelTaskRequest(id=task))

    async def _get(self, task: str) -> None:
        found = await (await self.connect()).get_task(a2a.GetTaskRequest(id=task))
        self.task.hear(a2a.StreamResponse(task=found))

    def _in(self, seconds: float) -> float:
        return asyncio.get_running_loop().time() + seconds

    @asynccontextmanager
    async def _reworded(self, what: str, deadline: float, *, sending: bool = False) -> AsyncIterator[None]:
        """The cause is left off, since its text may hold the address or a token."""
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except AgentError:
            raise
        except Exception as error:
            cause = error.__cause__ if isinstance(error.__cause__, httpx.HTTPError) else error
            unknown = sending and not _is_refusal(cause)
            risk = " It may have begun the task, so that is not sent again." if unknown else ""
            message = f'"{self._name}" at {self._url.origin()} {what}: {self._reason(cause).rstrip(".")}.{risk}'
            raise AgentError(message, code="outcome_unknown" if unknown else "remote_failed") from None

    def _reason(self, error: BaseException) -> str:
        match error:
            case TimeoutError():
                return f"it ran out of time (timeout: {self._timeout:g} s)"
            case TooLargeError():
                return f"its answer is over the limit of {self._max_bytes:,} bytes (max_bytes)"
            case httpx.HTTPStatusError(response=response):
                hint = {3: ", a redirect, which is not followed"}.get(response.status_code // 100, "")
                hint = '. Check its "token"' if response.status_code in (401, 403) else hint
                return f"it answered HTTP {response.status_code}{hint}"
        return self.secrets.hide(str(error))[:300] or type(error).__name__


def _is_refusal(error: BaseException) -> bool:
    """True if the message is known not to have begun a task."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code < 500 or error.response.status_code == 503
    refused = isinstance(error, A2AError) and not isinstance(error, A2AClientError | InternalError)
    return refused or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
