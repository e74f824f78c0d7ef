"""Noticing that a server has cut a prompt short without saying so, as Ollama does at its context size."""

import re
from collections.abc import Sequence

from kernel_app.errors import ModelContextError
from kernel_app.messages import Message
from kernel_app.models.fitting import tokens_of
from kernel_app.models.request import ModelReply, ModelRequest

_TOKEN_AT_LEAST = re.compile(r"[\u3400-\u9fff]{1,4}|[^\W\d_\u3400-\u9fff]{1,32}|\d{1,3}")
"""A word, three digits or four Han characters. Tokenizers need more tokens than this, also for text that repeats."""
_SMALLEST_CUT = 1000
_SMALLEST_CONTEXT = 2048
_REMEMBERED = 256


class TruncationCheck:
    """Holds what one model's server says that it read against what it was sent."""

    def __init__(self) -> None:
        self._read: dict[int, int] = {}
        """The tokens of recent prompts, by their hash. The next in a conversation has those and more."""

    def __call__(self, request: ModelRequest, reply: ModelReply, *, ollama: bool) -> None:
        """Raise if the server read fewer tokens than any tokenizer would make of the request.

        Some gateways leave a cached prefix out of their count. So for a server that does not say that it is Ollama,
        the count must also be where Ollama cuts: at a power of two, give or take the few tokens that it keeps.
        """
        read = reply.input_tokens
        if read < _SMALLEST_CUT or reply.cached_tokens > read:
            return
        at_a_cut = abs(read - (1 << (read + 8).bit_length() - 1)) <= 8
        if not (ollama or (at_a_cut and not reply.cached_tokens)):
            return
        least = max(_at_least(request.messages), self._going_by_the_last(request))
        if read < least and min(least, tokens_of(request)) > _SMALLEST_CONTEXT:
            raise _cut(read, least)
        # A chat template takes the thoughts between calls out once the turn is over, so the next prompt may be shorter.
        if not any(it.reasoning and it.calls for it in request.messages):
            self._read[_key(request, len(request.messages))] = read
            if len(self._read) > _REMEMBERED:
                del self._read[next(iter(self._read))]

    def _going_by_the_last(self, request: ModelRequest) -> int:
        messages = request.messages
        replied = next((at for at in range(len(messages) - 1, 0, -1) if messages[at].role == "assistant"), 0)
        return self._read.get(_key(request, replied), 0) + _at_least(messages[replied:])


def _key(request: ModelRequest, messages: int) -> int:
    offered = [it.name for it in request.tools if request.tool_choice != "none"]
    return hash((*offered, *((it.text, it.images, it.files) for it in request.messages[:messages])))


def _at_least(messages: Sequence[Message]) -> int:
    return int(0.85 * sum(len(_TOKEN_AT_LEAST.findall(message.text)) for message in messages))


def _cut(read: int, least: int) -> ModelContextError:
    error = ModelContextError(
        f"the server read only {read} tokens of a prompt of at least {least}, and dropped the rest. "
        "If it is Ollama, raise OLLAMA_CONTEXT_LENGTH."
    )
    # It keeps all of its context, or half, or the whole messages that fit.
    context = max(1 << (read - 1).bit_length(), _SMALLEST_CONTEXT)
    error.limit = context if context < least * 1.2 else read
    return error
