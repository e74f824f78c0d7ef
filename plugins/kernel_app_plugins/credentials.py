"""The addresses and secrets that a remote plugin is given: checked once, and kept out of what it reports."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

from yarl import URL

from kernel_app import ConfigError

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|passw|credential|signature", re.IGNORECASE)
_SHORTEST = 6


def web_address(text: str, setting: str) -> URL:
    """The error leaves the text out, since an address may hold a key."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{setting} must be a whole address that starts with http:// or https://")
    return url


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Refused here, since an HTTP library would quote the value in its complaint."""
    for name, value in (headers or {}).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value.strip()):
            raise ConfigError(f'headers: "{name}" must be a header name, with one line of ASCII text as its value')
    return {name: value.strip() for name, value in (headers or {}).items()}


class Secrets:
    """Hides configured values in text that a server sent back."""

    def __init__(self, *settings: Mapping[str, str]) -> None:
        named = [pair for each in settings for pair in each.items()]
        self._all = _spellings(value for _, value in named)
        self._keys = _spellings(value for name, value in named if _SECRET_NAME.search(name))

    def out_of_error(self, text: str) -> str:
        return _hidden(text, self._all)

    def out_of_result(self, text: str) -> str:
        """Only values named like keys, so that a setting such as an API version does not spoil a result."""
        return _hidden(text, self._keys)


def _spellings(values: Iterable[str]) -> list[str]:
    bare = {it for value in values for it in (value, value.rpartition(" ")[2]) if len(it) >= _SHORTEST}
    spelt = {form for it in bare for form in (it, quote(it, safe=""), quote_plus(it), it.replace("/", "\\/"))}
    return sorted(spelt, key=len, reverse=True)


def _hidden(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text
