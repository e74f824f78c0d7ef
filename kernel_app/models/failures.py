"""A server's error or odd ending as the kind of `ModelError` that a run can act on."""

import re
from collections.abc import Callable
from typing import Any

from kernel_app.errors import ModelAuthError, ModelConnectionError, ModelContextError, ModelError, ModelRateLimitError

_WHOLE = {"stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}
_AT_MAX_TOKENS = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_length", "model_context_window_exceeded"}
_INVALID_CALL = re.compile(r"tool_use_failed|malformed_(function_call|tool_use)|unexpected_tool_call", re.I)
_FILTERED = re.compile(r"filter|safety|policy|recitation|prohibited|blocklist|spii|sensitive|guardrail|refusal", re.I)
_TOO_LONG = re.compile(
    r"(exceed|longer than|greater than|larger than|too (long|large)|overflow).{0,60}context(?! cancel| deadline)"
    r"|context.?(length|window|size|limit).{0,30}(exceed|overflow)"
    r"|maximum (context|prompt|model) length|configured context size|reduce the length of the (messages|prompt)"
    r"|(prompt|input|request|messages?) (is |was )?too.(long|large)|too many (input )?tokens|model token limit"
    r"|(input|prompt) (token count|tokens|length).{0,30}exceed|range of input length|`inputs` tokens \+"
    r"|(content|input|output|text)': string too long",
    re.I,
)
_LIMIT = re.compile(
    r"(?:(?:context|prompt|model)[ _](?:length|size|window)(?: is limited to| is| of)?(?: only)?|tokens allowed"
    r"|\blimit(?: of| is)?|must be <=|tokens >|model with|should be \[1,)[ :(]*(\d[\d,]{2,})",
    re.I,
)
_STATUS_OF = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "too_many_requests": 429,
    "insufficient_quota": 429,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "invalid_prompt": 400,
    "invalid_image": 400,
    "invalid_request_error": 400,
}
"""For an error inside a stream that gives a name in place of a status."""


def is_incomplete(ending: str, explanation: str | None = None) -> bool:
    """Whether a reply that ended so was cut at `max_tokens`. Raises for any ending that is not known to be good.

    The provider's `explanation` goes into the error, since a model needs it to correct an invalid call.
    """
    name, reason = ending.lower(), f'the reply ended with "{ending}"'
    if name in _WHOLE or name in _AT_MAX_TOKENS:
        return name in _AT_MAX_TOKENS
    said = f": {explanation}" if explanation else ""
    if name in _CONTEXT_FULL:
        raise ModelContextError(f"{reason}: the model's context is full")
    if _INVALID_CALL.search(name):
        raise ModelError(f"{reason}: the function call was not valid{said}", code="invalid_call")
    if _FILTERED.search(name):
        raise ModelError(f"{reason}: the provider withheld it{said}", code="filtered")
    raise ModelError(
        f"{reason}, so it is not whole{said}" if ending else "the reply stopped before its end", retry=True
    )


def error_for(status: int | None, error: object) -> ModelError:
    """The error for an HTTP status and the body, or just the words, that came with it."""
    said, fields = message_of(error), _fields(error)
    names = f"{fields.get('code')} {fields.get('type')}"
    if status in (401, 403):
        return ModelAuthError(said, status)
    if status == 429:
        return ModelRateLimitError(said, status)
    if _INVALID_CALL.search(f"{names} {said}"):
        return ModelError(said, status, code="invalid_call")
    # A smaller conversation does not help with a picture that is too large.
    if (status == 413 or _TOO_LONG.search(f"{names} {said}")) and not _is_about_a_file(said):
        too_long = ModelContextError(said, status)
        stated = _LIMIT.search(said)
        too_long.limit = int(stated[1].replace(",", "")) if stated else fields.get("n_ctx")
        return too_long
    if _FILTERED.search(names):
        return ModelError(said, status, code="filtered")
    return ModelError(said, status, code="refused" if status in (400, 413, 415, 422) else "")


def error_in_stream(error: object) -> ModelError:
    """The same for an error that came after a 200, which no HTTP client has retried."""
    fields = _fields(error)
    given = [str(fields.get(name)) for name in ("status_code", "status", "code", "type")]
    statuses = (int(it) if re.fullmatch(r"[45]\d\d", it) else _STATUS_OF.get(it) for it in given)
    failure = error_for(status := next(filter(None, statuses), None), error)
    passing = status is None or _may_pass(status)
    failure.retry = passing and failure.code in ("model_failed", "rate_limited") and "insufficient_quota" not in given
    return failure


def is_outage(error: ModelError) -> bool:
    """True if the request was not at fault, so that another model or a later try may answer it."""
    return error.retry or isinstance(error, ModelConnectionError) or _may_pass(error.status or 0)


def too_long(model: str, context: int) -> ModelContextError:
    """For a request that is not worth sending."""
    cause = f"the request does not fit its context of {context:,} tokens"
    error = ModelContextError(f'model "{model}": {cause}. Shorten it.')
    error.limit = context
    return error


def reworded(error: ModelError, about: str, hide: Callable[[str], str] = str, hint: str = "") -> ModelError:
    """The error, led by the model that it is `about`. Servers quote a wrong key back, which `hide` takes out."""
    error.reason = hide(error.reason)[:500]
    status = f"HTTP {error.status}: " if error.status else ""
    error.args = (f"{about}: {status}{error.reason}{hint and ' '}{hint}",)
    return error


def message_of(error: object) -> str:
    """The words in an error body, on one line."""
    if fields := _fields(error):
        error = fields.get("message") or fields.get("detail") or fields.get("error") or fields
        if isinstance(more := fields.get("metadata"), dict) and more.get("raw"):  # A gateway's provider said this.
            error = f"{error}: {more['raw']}"
    return " ".join(str(error).split())


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _fields(error: object) -> dict[str, Any]:
    if isinstance(error, list) and error:  # Gemini's form.
        error = error[0]
    if not isinstance(error, dict):
        return {}
    return inner if isinstance(inner := error.get("error"), dict) else error


def _is_about_a_file(said: str) -> bool:
    return bool(re.search(r"\b(image|file)", said, re.I)) and not re.search("token|context", said, re.I)
