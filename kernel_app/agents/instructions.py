"""Instructions that read state as `{key}`, `{key?}` or `{{$key}}`. Every other brace is text."""

import re
from collections.abc import Mapping
from typing import Any

from kernel_app.errors import ConfigError
from kernel_app.log.state import MISSING, lookup
from kernel_app.models.messages import as_text
from kernel_app.values import jsonable

_KEY = r"(?:temp:)?[^\W\d]\w*(?:\.\w+)*"
_PLACEHOLDER = re.compile(rf"(\\)?(?:\{{\{{\s*\$({_KEY})(\?)?\s*\}}\}}|(?<!\{{)\{{({_KEY})(\?)?\}})")


def required_keys(template: str) -> list[str]:
    found = _PLACEHOLDER.findall(template)
    return [
        long or short
        for escaped, long, long_optional, short, optional in found
        if not escaped + long_optional + optional
    ]


def render(template: str, values: Mapping[str, Any], agent: str) -> str:
    """In one pass, so that an inserted value is never read as a template."""

    def insert(match: re.Match[str]) -> str:
        escaped, key, optional = match[1], match[2] or match[4], match[3] or match[5]
        if escaped:
            return match[0][1:]
        value = lookup(values, key)
        if value is MISSING and not optional:
            raise ConfigError(f'"{agent}" reads the state key "{key}", which is not set. Set it, or write {{{key}?}}.')
        return "" if value is MISSING else as_text(jsonable(value))

    return _PLACEHOLDER.sub(insert, template) if "{" in template else template
