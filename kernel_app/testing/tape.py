"""A recording's file, and finding a request in it."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from kernel_app.errors import ConfigError, KernelAppError
from kernel_app.secrets import Secrets
from kernel_app.values import digest

_SECRET_NAME = re.compile(r"(?i)(key|token|secret|password|authorization)$|^extra_(headers|query)$")
_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,[\w+/=]*$")
_FORMAT = 2
_MAX_DIFF = 80
_AGAIN = "If that is meant, record again: delete the file, or run pytest --kernel-app-record=all."


class ReplayError(KernelAppError):
    """A team did not make the model calls that were recorded."""


@dataclass(eq=False)
class Exchange:
    agent: str
    request: dict[str, Any]
    reply: dict[str, Any] | None = None


class Tape:
    """A request is found by its agent and its content, not its position, since parallel calls come in any order."""

    def __init__(self, path: Path, *, replaying: bool) -> None:
        self.replaying, self.spoiled = replaying, False
        self.of_sample = False
        self.models: dict[str, dict[str, Any]] = {}
        self._path, self._exchanges = path, list[Exchange]()
        self._ignored: list[re.Pattern[str]] = []
        self._diverged: ReplayError | None = None
        self._format = _FORMAT
        if replaying:
            try:
                saved = json.loads(path.read_bytes())
                self._exchanges = [Exchange(**it) for it in saved["calls"]]
                for id, it in dict(saved["models"]).items():
                    self.models[id] = {"ai_model_id": it} if isinstance(it, str) else it
                self._format = saved.get("format", 1)
            except (ValueError, KeyError, TypeError) as error:
                raise ConfigError(f"{path}: it is not a recording ({error}). Delete it to record again.") from None

    def ignore(self, patterns: Iterable[str]) -> None:
        self._ignored += map(re.compile, patterns)

    def begin(self, agent: str, request: dict[str, Any]) -> Exchange:
        """A place for the reply, so that equal requests get theirs back in the order of asking."""
        self._exchanges.append(exchange := Exchange(agent, self._cleaned(request, Secrets.from_environment())))
        return exchange

    def answer(self, agent: str, request: dict[str, Any]) -> dict[str, Any]:
        secrets = Secrets.from_environment()
        request = self._cleaned(request, secrets)
        own = [it for it in self._exchanges if it.agent == agent]
        for exchange in own:
            if self._cleaned(exchange.request, secrets) == request:
                self._exchanges.remove(exchange)
                return exchange.reply or {}
        alike = [it for it in own if it.request.get("purpose") == request.get("purpose")]
        nearest = next(iter(alike or own or self._exchanges), None)
        how = _diff(nearest, Exchange(agent, request)) if nearest else "All the recorded calls had been made."
        error = ReplayError(f'{self._path}: "{agent}" made a request that was not recorded. {_AGAIN}\n{how}')
        self._diverged = self._diverged or error
        raise error

    def finish(self) -> None:
        if self._diverged:  # A tool or a host may have caught it.
            raise self._diverged
        if self.replaying and self._exchanges:
            agents = ", ".join(it.agent for it in self._exchanges)
            raise ReplayError(f"{self._path}: recorded calls were not made, by: {agents}. {_AGAIN}")
        if not self.replaying and not self.spoiled:
            calls = [asdict(it) for it in self._exchanges if it.reply is not None]
            saved = _each_text(
                {"format": _FORMAT, "models": self.models, "calls": calls}, Secrets.from_environment().hide
            )
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(saved, ensure_ascii=False, indent=1) + "\n", "utf-8")

    def _cleaned(self, request: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
        """Without the environment's keys, in case a tool or a prompt quotes one, and without what is ignored."""

        def clean(text: str) -> str:
            if _IMAGE.match(text):
                return f"image {digest(text)}"
            text = secrets.hide(text)
            for pattern in self._ignored:
                text = pattern.sub("[ignored]", text)
            return text

        if self._format == 1:
            request = _without_our_wording(request, of_sample=self.of_sample)
        if settings := request.get("settings"):
            request = {**request, "settings": _without_secrets(settings)}
        cleaned: dict[str, Any] = _each_text(request, clean)
        return cleaned


def _without_our_wording(request: dict[str, Any], *, of_sample: bool) -> dict[str, Any]:
    """What a request of format 1 is compared by.

    It holds that version's wording of strategies' prompts, of functions and of the samples, which is not the user's.
    """
    if request.get("purpose") in ("selection", "termination", "summary"):
        return {name: request.get(name) for name in ("purpose", "choices")}
    if of_sample:
        return {"messages": [it for it in request["messages"] if it["role"] == "user" and "name" not in it]}
    return {name: value for name, value in request.items() if name != "tools"}


def _without_secrets(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {name: _without_secrets(value) for name, value in settings.items() if not _SECRET_NAME.search(name)}


def _each_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {key: _each_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_each_text(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def _diff(recorded: Exchange, asked: Exchange) -> str:
    lines = difflib.unified_diff(list(_lines(recorded)), list(_lines(asked)), "recorded", "now", lineterm="", n=2)
    return "\n".join(islice(lines, _MAX_DIFF))


def _lines(exchange: Exchange) -> Iterator[str]:
    """JSON, which shows control characters as text, with a break after each line of a message."""
    text = json.dumps({"agent": exchange.agent, **exchange.request}, ensure_ascii=False, indent=1, sort_keys=True)
    yield from text.replace("\\n", "\\n\n").split("\n")
