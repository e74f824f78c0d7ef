"""Instructions that read state as `{key}`, `{key?}` or `{{$key}}`. Every other brace is text."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from kernel_app.concurrency import call_off_loop
from kernel_app.errors import ConfigError
from kernel_app.log.merge import MISSING
from kernel_app.log.state import lookup
from kernel_app.run.run import Run
from kernel_app.values import as_text, jsonable, well_formed

_KEY = r"(?:(?:temp|user|app):)?[^\W\d]\w*(?:\.\w+)*"
_PLACEHOLDER = re.compile(
    rf"""(?P<before>[\\$])?
    (?:(?P<long>\{{\{{\s*\$) | (?<!\{{)\{{) (?P<key>{_KEY}) (?P<optional>\?)? (?(long)\s*\}}\}}|\}})""",
    re.VERBOSE,
)


def required_keys(template: str, *, sk: bool = False) -> list[str]:
    return [match["key"] for match in _PLACEHOLDER.finditer(template) if _is_required(match, sk)]


def render(template: str, values: Mapping[str, Any], agent: str, *, sk: bool = False) -> str:
    """In one pass, so that an inserted value is never read as a template.

    `${price}` is a dollar sign and a value if the key is set, and otherwise text, as a shell's `${HOME}` is.
    So is any `{key}` that is not set in the instructions of an `sk` agent, since to Semantic Kernel that is text.
    """

    def insert(match: re.Match[str]) -> str:
        before, key = match["before"] or "", match["key"]
        if before == "\\":
            return match[0][1:]
        if (value := lookup(values, key)) is not MISSING:
            return before + as_text(jsonable(value))
        if _is_required(match, sk):
            raise ConfigError(f'"{agent}" reads the state key "{key}", which is not set. Set it, or write {{{key}?}}.')
        return before if match["optional"] else match[0]

    return _PLACEHOLDER.sub(insert, template) if "{" in template else template


async def written_by(function: Callable[[Run], Any], run: Run) -> str:
    """Instructions that are a function of the run. What it returns is not a template."""
    text = await call_off_loop(function, run)
    if not isinstance(text, str):
        raise ConfigError(f'the instructions of "{run.agent.name}" must return text, not {type(text).__name__}')
    return well_formed(text)


def _is_required(match: re.Match[str], sk: bool) -> bool:
    return not (match["before"] or match["optional"] or (sk and not match["long"]))
