"""Gets real calls, choices and JSON out of a small model, by asking it one constrained thing at a time."""

import json
import secrets
from dataclasses import dataclass, replace

from kernel_app import Call, ChatService, ModelError, ModelReply, ModelRequest, OnText
from kernel_app_plugins.local import grammars
from kernel_app_plugins.local.days import with_dates_held
from kernel_app_plugins.local.signals import signal_for
from kernel_app_plugins.local.views import for_answering, for_calling, split_turn

_OPENING = "<tool_call>"
"""How the default model was trained to start its calls."""
_CALL_TOKENS = 1024
_APOLOGY = "Sorry, I could not"


@dataclass(frozen=True, slots=True)
class Coaxed:
    """A model on llama.cpp's server. If its chat template `takes_tools`, it is trusted with them."""

    model: ChatService
    takes_tools: bool

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if not request.tools or request.tool_choice == "none":
            return await self._answer(request, on_text)
        if self.takes_tools:
            return await self._native(request, on_text)
        if request.tool_choice == "required":
            only_transfer = [tool.name for tool in request.tools] == ["transfer_to_agent"]
            return await (self._maybe_call(request) if only_transfer else self._call(request, _OPENING))
        # After a result this model only repeats its call, so the turn's one call is followed by the answer.
        tried = ModelReply() if split_turn(request.messages)[1] else await self._maybe_call(request)
        return tried if tried.calls else _after(tried, await self._answer(request, on_text))

    async def _maybe_call(self, request: ModelRequest) -> ModelReply:
        spent, tools = ModelReply(), []
        for tool in request.tools:
            if not (signal := signal_for(tool, request)):
                tools.append(tool)
            elif signal.question:
                spent = _after(spent, await self._answer(signal.question, None))
                if spent.text in signal.calls:
                    return replace(spent, text="", calls=(_new_call(tool.name, signal.calls[spent.text]),))
        return _after(spent, await self._call(replace(request, tools=tools), _OPENING)) if tools else spent

    async def _native(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if request.tool_choice == "auto":
            return await self.model.complete(request, on_text)
        # The server takes "required" as a hint. What the model says in place of a call must not be shown.
        tried = await self.model.complete(request)
        return replace(tried, text="") if tried.calls else _after(tried, await self._call(request, ""))

    async def _answer(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        messages = request.messages if self.takes_tools else for_answering(request.messages)
        plain = ModelRequest(messages, settings=request.settings)
        if request.choices:
            plain = _constrained(plain, grammars.one_of(request.choices))
        elif request.schema is not None:
            plain = _constrained(plain, grammars.fitting(request.schema))
        elif not self.takes_tools and _only_errors(request):
            plain = _constrained(plain, grammars.sentence_starting(_APOLOGY))
        return await self.model.complete(plain, on_text)

    async def _call(self, request: ModelRequest, opening: str) -> ModelReply:
        required = request.tool_choice == "required"
        tools = [replace(it, parameters=with_dates_held(it.parameters, request.messages)) for it in request.tools]
        grammar = grammars.call_to(tools, opening=opening, optional=not required)
        # The agent's own limit and stop words are meant for its answer, and would cut a call short.
        settings = {**request.settings, "max_tokens": _CALL_TOKENS, "stop": []}
        asking = ModelRequest(for_calling(request.messages, request.tools, opening), settings=settings)
        reply = await self.model.complete(_constrained(asking, grammar))
        if not required and not reply.text.startswith(f"{opening}["):
            return replace(reply, text="")
        try:
            calls = tuple(_new_call(it["name"], it["arguments"]) for it in json.loads(reply.text.removeprefix(opening)))
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"it did not finish a valid function call: {reply.text[:80]!r}") from error
        return replace(reply, text="", calls=calls)


def _new_call(name: str, arguments: object) -> Call:
    return Call(f"call_{secrets.token_hex(8)}", name, json.dumps(arguments, ensure_ascii=False))


def _only_errors(request: ModelRequest) -> bool:
    """True if all of this turn's calls failed, after which this model would make the result up."""
    results = [message.text for message in split_turn(request.messages)[1] if message.answers]
    return bool(results) and all(result.startswith("Error: ") for result in results)


def _constrained(request: ModelRequest, grammar: str) -> ModelRequest:
    no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
    return replace(request, settings={**request.settings, **no_thinking, "grammar": grammar})


def _after(first: ModelReply, reply: ModelReply) -> ModelReply:
    """The reply, charged with the tokens of the step before it."""
    return replace(
        reply,
        input_tokens=first.input_tokens + reply.input_tokens,
        output_tokens=first.output_tokens + reply.output_tokens,
    )
