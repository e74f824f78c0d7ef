"""`${VAR}` and `${VAR:-default}` in a team file's `models` and `plugins`."""

import os
import re
from typing import Any

from kernel_app.errors import SettingError

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def expand(value: Any, where: tuple[str | int, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {key: expand(item, (*where, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, (*where, index)) for index, item in enumerate(value)]

    def read(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            raise SettingError(f"the environment variable {name} is not set", where)
        return os.environ.get(name) or default or ""

    return _VARIABLE.sub(read, value) if isinstance(value, str) else value
