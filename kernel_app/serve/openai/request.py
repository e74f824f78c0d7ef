"""What OpenAI's two kinds of request share: what is honoured, what is of no consequence, and what is refused."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from kernel_app.schemas.shape import Shape
from kernel_app.serve.openai.reply_format import callers_shape
from kernel_app.serve.refusals import Refusal

_BOOKKEEPING = (
    "user", "metadata", "store", "service_tier", "safety_identifier", "storage_routing", "access_programs", "include",
    "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_prompt", "cache_control", "keep_alive",
    "stream_options", "usage", "chat_id", "session_id", "client_metadata",
)  # fmt: skip
_CALLERS_TOOLS = ("tools", "functions", "parallel_tool_calls", "max_tool_calls", "web_search_options")
_TUNING = (
    "top_k", "min_p", "top_a", "typical_p", "tfs_z", "repetition_penalty", "repeat_penalty", "repeat_last_n",
    "length_penalty", "mirostat", "mirostat_eta", "mirostat_tau", "num_ctx", "num_batch", "num_keep", "num_predict",
    "num_gpu", "num_thread", "use_mmap", "use_mlock", "options", "verbosity", "prediction", "truncation", "image",
    "context_management", "reasoning", "reasoning_format", "include_reasoning", "think", "thinking", "enable_thinking",
    "chat_template_kwargs",
)  # fmt: skip
"""Hints for one kind of model, which the models of a team may not take."""
_IGNORED = frozenset((*_BOOKKEEPING, *_CALLERS_TOOLS, *_TUNING))

_OWN_TOOLS = "a team calls its own tools, never the caller's. For structured output, ask for a JSON format"
_NO_PROBABILITIES = "a team has no probabilities to report"
_ONLY: dict[str, tuple[list[Any], str]] = {
    "n": ([1], "a team gives one answer"),
    "tool_choice": (["none", "auto"], _OWN_TOOLS),
    "function_call": (["none", "auto"], _OWN_TOOLS),
    "logprobs": ([False], _NO_PROBABILITIES),
    "top_logprobs": ([0], _NO_PROBABILITIES),
    "logit_bias": ([{}], "the agents of a team may use different tokenizers"),
    "modalities": ([["text"]], "a team answers in text"),
    "audio": ([], "a team answers in text"),
    "background": ([False], "use /v1/sessions for a run that goes on without its client"),
    "background_options": ([], "use /v1/sessions for a run that goes on without its client"),
    "conversation": ([], "use previous_response_id"),
    "prompt": ([], "this server keeps no prompts"),
    "moderation": ([], "give the team on_input and on_output"),
}
"""Parameters that are accepted with these values alone, which ask for nothing, and why."""


class Settings(BaseModel):
    """Given to the model with each agent's own request."""

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[list[str] | None, BeforeValidator(lambda it: [it] if isinstance(it, str) else it or None)] = None
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    reasoning_effort: str | None = None


class Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]

    def shape_with(self, schema: dict[str, Any] | None, param: str) -> Shape | None:
        if self.type == "text":
            return None
        if self.type == "json_schema" and schema is None:
            raise Refusal(400, "invalid_value", f"{param}: a json_schema format needs its schema.", param)
        return callers_shape(schema or {"type": "object"}, param)


class TeamRequest(Settings):
    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A team's name.")
    stream: bool | None = None
    state: dict[str, Any] | None = Field(None, description="Values for the team's `inputs`.")

    def check(self) -> None:
        for name, value in (self.model_extra or {}).items():
            accepted, why = _ONLY.get(name, ([], "it is not known here, so leave it out"))
            if name == "tool_choice" and isinstance(value, dict) and value.get("type") == "allowed_tools":
                allowed = value.get("allowed_tools", value)
                value = allowed.get("mode", value) if isinstance(allowed, dict) else value
            if value is not None and name not in _IGNORED and value not in accepted:
                raise Refusal(400, "unsupported_parameter", f'"{name}" cannot be honoured: {why}.', name)

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(Settings.model_fields), exclude_none=True)

    @abstractmethod
    def shape(self) -> Shape | None:
        """What the answer must fit, if it is to be JSON."""
