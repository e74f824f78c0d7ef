"""Puts a request to llama.cpp's server, with a grammar for whatever the reply must be."""

from dataclasses import dataclass, replace

from kernel_app import ChatService, ModelReply, ModelRequest, OnText
from kernel_app_plugins.local import grammars
from kernel_app_plugins.local.days import each_day_once, held_to_days
from kernel_app_plugins.local.labels import Unlabelled
from kernel_app_plugins.local.quoted import without_inventions
from kernel_app_plugins.local.thanks import with_thanks_noted
from kernel_app_plugins.local.times import with_times_in_digits
from kernel_app_plugins.local.written_calls import ProseOnly, as_text_only, defused, with_calls_read

_CALL_TOKENS = 1024
_MOST_CALLS = 8
"""In one reply, since a model may repeat a call without end. It can make more in its next one."""
_NO_LOOPS = {"frequency_penalty": 0.4}
"""At temperature 0 a small model can repeat one clause until `max_tokens`."""
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@dataclass(frozen=True, slots=True)
class ConstrainedModel:
    """A model on that server. Unless its chat template `renders_calls`, functions and calls are written as text."""

    model: ChatService
    renders_calls: bool

    def as_sent(self, request: ModelRequest) -> ModelRequest:
        """What the server is asked."""
        tools = () if request.tool_choice == "none" else request.tools
        settings, messages = (
            dict(request.settings),
            [defused(message) for message in with_thanks_noted(request).messages],
        )
        if any(tool.days for tool in request.tools):
            messages = [with_times_in_digits(message) for message in messages]
        # The server takes "required" as a hint, and a model may then write prose without end.
        if self.renders_calls and not (tools and request.tool_choice == "required"):
            sent = ModelRequest(messages, tools)
        else:
            sent, settings = ModelRequest(as_text_only(messages, tools)), NO_THINKING | settings
        if tools and not sent.tools:
            held, due = held_to_days(request)
            required = due > 0 or request.tool_choice == "required"
            most = 1 if settings.pop("parallel_tool_calls", None) is False else due or _MOST_CALLS
            settings["grammar"] = grammars.calls_to(held, required=required, most=most)
            if required:  # The agent's limit and stop words are meant for its answer.
                settings |= {"max_tokens": _CALL_TOKENS, "stop": []}
        elif not tools and request.choices:
            settings |= NO_THINKING | {"grammar": grammars.one_of(request.choices)}
            if _told_by_first_token(request):
                settings["max_tokens"] = 1
        elif not tools and request.schema is not None:
            settings |= NO_THINKING | {"grammar": grammars.fitting(request.schema)}
        elif not request.tools:  # With functions, a reply has to repeat their results exactly.
            settings = _NO_LOOPS | settings
        return replace(sent, settings=settings)

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        own = Unlabelled(request.messages, on_text)
        return await own.finish(await self._complete(request, own))

    async def _complete(self, request: ModelRequest, on_text: OnText) -> ModelReply:
        sent = self.as_sent(request)
        if _told_by_first_token(request):
            reply = await self.model.complete(sent)
            choice = next((it for it in request.choices if reply.text and it.startswith(reply.text)), reply.text)
            await on_text(choice)
            return replace(reply, text=choice, incomplete=False)
        if sent.tools or not request.tools or request.tool_choice == "none":
            return await self.model.complete(sent, on_text)
        reply = await self.model.complete(sent, prose := ProseOnly(on_text))
        await prose.finish()
        return without_inventions(each_day_once(with_calls_read(reply), request.tools), request)


def _told_by_first_token(request: ModelRequest) -> bool:
    """Then the rest of the choice need not be written. A token of a letter outside ASCII may hold only part of it."""
    initials = {choice[:1] for choice in request.choices if choice and choice[0].isascii()}
    return not request.tools and 0 < len(initials) == len(request.choices)
