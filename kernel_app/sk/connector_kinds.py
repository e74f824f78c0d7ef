"""How each of Semantic Kernel's own connectors departs from the rest, and what it leaves in its SDK's raw chunks.

Every chunk is put in the form of chat completions, so that one reader judges endings, thoughts, calls and usage.
"""

import re
from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

from kernel_app.errors import ConfigError, ModelConnectionError, ModelError, unknown
from kernel_app.models.dialect import Quirk
from kernel_app.models.failures import error_for, error_in_stream, is_incomplete

_ONLY_AUTO = frozenset([Quirk.NO_REQUIRED, Quirk.NO_NONE])
_SYNONYMS = (("max_tokens", "max_completion_tokens", "max_output_tokens"), ("stop", "stop_sequences"))


class Kind:
    """Any connector. Many never say why a reply ended, so that is not held against an unknown one."""

    class_name: ClassVar[str] = ""
    own_type: ClassVar[str] = ""
    """Our model type for the same provider."""
    quirks: ClassVar[frozenset[Quirk]] = frozenset()
    reads: ClassVar[tuple[str, ...]] = ("text", "image")
    retries: ClassVar[bool] = True
    """Whether its SDK repeats a request that failed."""

    def settings(self, given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
        """The settings under the connector's own names. It would drop any other in silence, so that is refused."""
        settings = {}
        for name, value in given.items():
            names = next((it for it in _SYNONYMS if name in it), ())
            key = next((it for it in (name, *names) if it in known), name)
            if self.own_type and key not in known and value:  # Prompt files list penalties of zero.
                raise ConfigError(f"{self.class_name} has {unknown('setting', name, known)} {self.advice}")
            settings[key] = [value] if key in _SYNONYMS[1] and isinstance(value, str) else value
        return settings

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        """Add to a chunk's choice what the connector left out. Returns the usage, if the connector's is wrong."""
        return None

    def lost_ending(self, cause: BaseException) -> str:
        """The ending that the connector failed on, if it is known to lose nothing else that way."""
        return ""

    def unread(self, cause: BaseException) -> str:
        """What the connector could not carry, going by how it failed."""
        return ""

    @property
    def advice(self) -> str:
        return f'A model of type "{self.own_type}" has no such limit.' if self.own_type else ""


class OpenAI(Kind):
    class_name, own_type = "OpenAIChatCompletionBase", "openai"
    reads = ("text", "image", "pdf")

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        chunk = raw.model_dump(exclude_unset=True, warnings=False)
        for sent in chunk["choices"][:1]:
            choice |= sent | {"delta": (sent.get("delta") or {}) | {"content": choice["delta"]["content"]}}
        return chunk.get("usage") or {}

    def unread(self, cause: BaseException) -> str:
        if ending := re.fullmatch(r"'(.*)' is not a valid FinishReason", str(cause)):
            is_incomplete(ending[1])
            return f'a reply that ends with "{ending[1]}"'
        return ""


class Anthropic(Kind):
    class_name, own_type, quirks = "AnthropicChatCompletion", "anthropic", _ONLY_AUTO
    reads = ("text",)

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        if raw.type != "message_delta" or raw.usage.input_tokens is None:
            return None
        used: dict[str, Any] = raw.usage.model_dump()
        cached = used.get("cache_read_input_tokens") or 0
        read = used["input_tokens"] + cached + (used.get("cache_creation_input_tokens") or 0)
        thought = (used.get("output_tokens_details") or {}).get("thinking_tokens")
        return used | {"input_tokens": read, "cached_tokens": cached, "reasoning_tokens": thought}

    def lost_ending(self, cause: BaseException) -> str:
        return str(cause.args[0]) if isinstance(cause, KeyError) else ""

    def unread(self, cause: BaseException) -> str:
        if getattr(cause, "status_code", None) == 400 and re.search(r"thinking`? block", str(cause)):
            return "a model's thinking blocks, which the server wants back"
        setting = re.search(r"unexpected keyword argument '(\w+)'", str(cause))
        return f'the setting "{setting[1]}", with this version of the anthropic package' if setting else ""


class Google(Kind):
    class_name, own_type, retries = "GoogleAIChatCompletion", "google", False

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        candidate, delta = raw.candidates[0], choice["delta"]
        parts = (candidate.content and candidate.content.parts) or ()
        if thought := "".join(part.text or "" for part in parts if part.thought):
            delta |= {"reasoning": thought, "content": delta["content"].replace(thought, "", 1)}
        for call, part in zip(delta["tool_calls"], (it for it in parts if it.function_call), strict=False):
            call["id"] = part.function_call.id  # The connector's own are the same for all calls of one function.
            call["thought_signature"] = b64encode(part.thought_signature or b"").decode()
        if ending := candidate.finish_reason:
            choice["finish_reason"] = ending.value
            is_incomplete(ending.value, candidate.finish_message)
        used = raw.usage_metadata
        return used and {
            "input_tokens": used.prompt_token_count,
            "output_tokens": used.candidates_token_count,
            "total_tokens": used.total_token_count,
            "cached_tokens": used.cached_content_token_count,
        }

    def unread(self, cause: BaseException) -> str:
        blocked = isinstance(cause, TypeError) and "NoneType" in str(cause)
        return "a reply with no candidates, which is how Gemini blocks a prompt" if blocked else ""


class Bedrock(Kind):
    class_name, own_type, quirks = "BedrockChatCompletion", "bedrock", _ONLY_AUTO

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        choice["finish_reason"] = raw.get("messageStop", {}).get("stopReason")
        if not (used := raw.get("metadata", {}).get("usage")):
            return None
        cached = used.get("cacheReadInputTokens", 0)
        read = used["inputTokens"] + cached + used.get("cacheWriteInputTokens", 0)
        return {"input_tokens": read, "output_tokens": used["outputTokens"], "cached_tokens": cached}

    def unread(self, cause: BaseException) -> str:
        return "a model's reasoning" if isinstance(cause, KeyError) and cause.args == ("toolUse",) else ""


class Ollama(Kind):
    class_name, own_type, quirks, retries = "OllamaChatCompletion", "openai", _ONLY_AUTO, False

    def settings(self, given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
        """Ollama takes all that shapes a reply under `options`."""
        from ollama import Options

        named = {"num_predict" if name in _SYNONYMS[0] else name: value for name, value in given.items()}
        flat = super().settings(named, [*known, *Options.model_fields])
        options = {name: flat.pop(name) for name in Options.model_fields if name in flat}
        return flat | {"options": (flat.get("options") or {}) | options}

    def restore(self, choice: dict[str, Any], raw: Any) -> Mapping[str, Any] | None:
        choice["finish_reason"] = (raw.get("done_reason") or "stop") if raw.get("done") else None
        if thought := raw["message"].get("thinking"):
            choice["delta"]["reasoning"] = thought
        return {"input_tokens": raw.get("prompt_eval_count"), "output_tokens": raw.get("eval_count")}


def kind_of(connector: object) -> Kind:
    """Told by name, since importing a connector needs its SDK."""
    stock = [it.__name__ for it in type(connector).__mro__ if it.__module__.startswith("semantic_kernel.")]
    return next((kind for kind in (OpenAI, Anthropic, Google, Bedrock, Ollama) if kind.class_name in stock), Kind)()


def failure_of(error: Exception, kind: Kind, *, begun: bool) -> ModelError:
    """What an SDK raised, which the connector may have wrapped, as one of our errors."""
    cause = error.__cause__ if error.__cause__ and type(error).__module__.startswith("semantic_kernel") else error
    if what := kind.unread(cause):
        return ModelError(f"{kind.class_name} cannot carry {what}. {kind.advice}", code="unsupported")
    status, body = _answer_in(cause)
    if status and not begun:
        failure = error_for(status, body or str(cause))
        failure.retry = not kind.retries and (status in (408, 429) or status >= 500)
        return failure
    if body:
        return error_in_stream({"status_code": status, "message": body} if isinstance(body, str) else body)
    names = " ".join(base.__name__ for it in _chain(cause) for base in type(it).__mro__)
    if re.search("Connect|Timeout|Transport|Protocol|Payload", names):
        again = begun or not kind.retries
        if begun or re.search("ReadTimeout|ReadError|Protocol|Disconnected", names):
            return ModelConnectionError("the server went silent or dropped the connection", retry=again)
        return ModelConnectionError("the server cannot be reached. Is it running?", code="unreachable", retry=again)
    return ModelError(" ".join(str(cause).split()) or type(cause).__name__)


def _answer_in(cause: BaseException) -> tuple[int | None, Any]:
    """The failing status and the body, wherever this SDK keeps them."""
    if isinstance(response := getattr(cause, "response", None), dict) and "Error" in response:
        throttled = 429 if "throttl" in str(response["Error"].get("Code")).lower() else None
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode", throttled), response["Error"].get("Message")
    statuses = (getattr(cause, name, None) for name in ("status_code", "code"))
    bodies = (getattr(cause, name, None) for name in ("body", "details", "error"))
    status = next((it for it in statuses if isinstance(it, int) and it >= 400), None)
    return status, next((it for it in bodies if it and isinstance(it, str | dict | list)), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
