"""One model call on either OpenAI protocol, adapted to what the server turns out to refuse."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import aiohttp
import openai
import orjson

from kernel_app.errors import ConfigError, ModelConnectionError, ModelError, unknown
from kernel_app.models import chat_completions, responses
from kernel_app.models.dialect import Dialect, Quirk, quirks_by_name, suspects
from kernel_app.models.failures import error_for, reworded
from kernel_app.models.http import Endpoint
from kernel_app.models.media import EVERYTHING, media_after_results
from kernel_app.models.reader import ReplyReader
from kernel_app.models.request import ModelReply, ModelRequest, OnText
from kernel_app.models.think_tags import ThinkingHabit
from kernel_app.models.transport import BROKEN
from kernel_app.models.truncation import TruncationCheck
from kernel_app.values import digest

Api: TypeAlias = Literal["responses", "chat"]


@dataclass(frozen=True, slots=True)
class _Protocol:
    path: str
    body_of: Callable[[ModelRequest, Dialect], dict[str, Any]]
    reader: type[ReplyReader]


_PROTOCOLS = {
    "chat": _Protocol("chat/completions", chat_completions.body_of, chat_completions.Reader),
    "responses": _Protocol("responses", responses.body_of, responses.Reader),
}
_HAS_RESPONSES = re.compile(
    r"https?://(([\w-]+\.)?api\.openai\.com/v1"
    r"|[\w.-]+\.(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure\.(com|us|cn)|microsoft\.com)"
    r"(/api/projects/[^/]+)?/openai(/v1)?)"
)
"""OpenAI's and Azure's own addresses. Azure's older ones, which name a deployment, have only chat completions."""
_HINTS = {
    "key_refused": "Check the model's api_key, or OPENAI_API_KEY.",
    "no_key": "Give the model an api_key. OPENAI_API_KEY goes only to OPENAI_BASE_URL, or to OpenAI if that is unset.",
}


class OpenAIModel:
    """One model at one endpoint, with what its server has shown of itself so far."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        api: Api | None,
        settings: dict[str, Any],
        reads: Sequence[str] | None = None,
    ) -> None:
        if api is not None and api not in _PROTOCOLS:
            raise ConfigError(f'model "{name}": {unknown("api", str(api), _PROTOCOLS)}')
        self.endpoint = endpoint
        self._name, self._api, self._settings = name, api, settings
        self._quirks = quirks_by_name(name)
        if _HAS_RESPONSES.fullmatch(endpoint.address):
            self._quirks |= {Quirk.RESPONSES}
        if stray := next((it for it in reads or () if it not in EVERYTHING), None):
            raise ConfigError(f'model "{name}": reads has {unknown("kind of file", stray, EVERYTHING)}')
        usual = EVERYTHING if self._api_with(self._quirks) == "responses" else ("text", "image", "pdf")
        self.reads = usual if reads is None else tuple(dict.fromkeys(["text", *reads]))
        # One address may be a gateway to many providers, so each model there counts as a provider of its own.
        self._provider = digest(f"{endpoint.address} {name}")
        self._dialects: dict[frozenset[Quirk], Dialect] = {}
        self._habit, self._check_all_was_read = ThinkingHabit(name), TruncationCheck()

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if self._settings:
            request = replace(request, settings={**self._settings, **request.settings})
        try:
            response, reader = await self._post(request)
        except ModelError as error:
            raise self._explained(error) from error.__cause__
        await self._stream(response, reader, on_text)
        try:
            reply = reader.reply()
            self._check_all_was_read(request, reply, ollama=reader.fingerprint == "fp_ollama")
        except ModelError as error:
            raise self._explained(error) from None
        return reply

    async def _post(self, request: ModelRequest) -> tuple[aiohttp.ClientResponse, ReplyReader]:
        """Send the request, and again with one more quirk for as long as a refusal points to one."""
        quirks = self._quirks
        refusals: dict[Quirk, str] = {}
        while True:
            protocol, dialect, content = self._written(request, quirks)
            try:
                response = await self.endpoint.post(protocol.path, content)
                break
            except openai.APIStatusError as refusal:
                error = error_for(refusal.status_code, refusal.body or refusal.message)
                said = f"{error.reason} '{refusal.param}'"
            found = suspects(error.status, said) if error.code in ("refused", "model_failed") else ()
            quirk = next((it for it in found if self._written(request, quirks | {it})[2] != content), None)
            if quirk is None:
                raise error
            # A quirk after which the server said the same again was not what it meant.
            refusals = {earlier: words for earlier, words in refusals.items() if words != said} | {quirk: said}
            quirks |= {quirk}
        if refusals:
            # One conversation's old reasoning, or one agent's odd schema, says nothing about the others.
            self._quirks |= refusals.keys() - {Quirk.STALE_REASONING, Quirk.NO_FORMAT if request.schema else None}
        return response, protocol.reader(request, dialect, self._habit)

    def _api_with(self, quirks: frozenset[Quirk]) -> Api:
        return self._api or ("responses" if Quirk.RESPONSES in quirks else "chat")

    def _written(self, request: ModelRequest, quirks: frozenset[Quirk]) -> tuple[_Protocol, Dialect, bytes]:
        if (api := self._api_with(quirks)) == "chat" and "results" in self.reads:
            request = replace(request, messages=media_after_results(request.messages))
        if quirks not in self._dialects:
            self._dialects[quirks] = Dialect(self._name, f"{api}:{self._provider}", quirks)
        protocol, dialect = _PROTOCOLS[api], self._dialects[quirks]
        return protocol, dialect, orjson.dumps(protocol.body_of(request, dialect), default=dict)

    async def _stream(self, response: aiohttp.ClientResponse, reader: ReplyReader, on_text: OnText | None) -> None:
        """What `on_text` raises is the caller's own, so it passes untouched and ends the connection."""
        body, over = response.content, False
        try:
            while not over:
                try:
                    data = b"" if reader.done else await body.readany()
                except BROKEN as error:
                    cause = "went silent" if isinstance(error, TimeoutError) else "dropped the connection"
                    broken = ModelConnectionError(f"the server {cause} in mid-reply", retry=True)
                    raise self._explained(broken) from None
                over = not data
                for text in reader.end() if over else reader.feed(data):
                    if on_text:
                        await on_text(text)
            if not (body.is_eof() or reader.failed):
                await _drain(body)
        finally:
            response.release()

    def _explained(self, error: ModelError) -> ModelError:
        if error.status == 401 and not self.endpoint.has_key:
            error.code = "no_key"
        hint = "Check the model's name and the base URL." if error.status == 404 else ""
        hint = _HINTS[error.code] if error.status == 401 else hint
        about = f'model "{self._name}" at {self.endpoint.hide(self.endpoint.address)}'
        return reworded(error, about, self.endpoint.hide, hint)


async def _drain(body: aiohttp.StreamReader) -> None:
    """Reading to the end frees the connection for another request. The reply is whole, so a failure is no loss."""
    with suppress(*BROKEN):
        async with asyncio.timeout(1):
            while await body.readany():
                pass
