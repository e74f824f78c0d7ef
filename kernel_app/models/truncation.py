"""Noticing that a server has cut a prompt short without saying so, as Ollama does at its context size."""

import re

from kernel_app.errors import ModelContextError
from kernel_app.models.request import ModelReply, ModelRequest

_TOKEN_AT_LEAST = re.compile(r"[\u3400-\u9fff]{1,4}|[^\W\d_\u3400-\u9fff]{1,32}|\d{1,3}")
"""A word, three digits or four Han characters. Tokenizers need more tokens than this, also for text that repeats."""
_SMALLEST_CUT = 1000
_SMALLEST_CONTEXT = 2048


def check_whole_prompt_was_read(request: ModelRequest, reply: ModelReply, *, ollama: bool) -> None:
    """Raise if the server read far fewer tokens than any tokenizer would make of the request.

    Some gateways leave a cached prefix out of their count. So for a server that does not say that it is Ollama, the
    count must also be where Ollama cuts: at a power of two, give or take the few tokens that it keeps.
    """
    read = reply.input_tokens
    if read < _SMALLEST_CUT or reply.cached_tokens > read:
        return
    at_a_cut = abs(read - (1 << (read + 8).bit_length() - 1)) <= 8
    if not (ollama or (at_a_cut and not reply.cached_tokens)):
        return
    least = sum(len(_TOKEN_AT_LEAST.findall(message.text)) for message in request.messages)
    if least > _SMALLEST_CONTEXT and read < 0.85 * least:
        error = ModelContextError(
            f"the server read only {read} tokens of a prompt of at least {least}, and dropped the rest. "
            "If it is Ollama, raise OLLAMA_CONTEXT_LENGTH."
        )
        # It keeps all of its context, or half, or the whole messages that fit.
        context = max(1 << (read - 1).bit_length(), _SMALLEST_CONTEXT)
        error.limit = context if context < least else read
        raise error
